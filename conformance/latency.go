package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock"
)

// wideArea is the round trip of the links in the group "latency", as between two regions.
const wideArea = 40 * time.Millisecond

// latencyCases are the promises and some cases of their own, with all clients on slow links.
func latencyCases() []testCase {
	cases := slices.Concat([]testCase{
		{name: "the_link_is_slow", run: theLinkIsSlow},
		{name: "many_locks_are_renewed_and_released", run: manyLocksAreRenewedAndReleased, loads: true},
	}, promises)
	cases = slices.DeleteFunc(cases, func(c testCase) bool { return c.ownLink })
	for i := range cases {
		cases[i].latency = wideArea
	}
	return cases
}

// forEach takes independent steps in turn. On a slow link it takes a few at a time, or a long list of
// them would hold up the whole group.
func (t *trial) forEach(steps int, do func(i int)) {
	workers := 1
	if t.latency > 0 {
		workers = 3
	}
	t.together(workers, func(worker int) {
		for i := worker; i < steps; i += workers {
			do(i)
		}
	})
}

// theLinkIsSlow keeps the group from passing because a driver has found its way around the relays.
func theLinkIsSlow(t *trial) {
	takesARoundTrip := func(what string, call func()) {
		start := time.Now()
		call()
		t.expect(time.Since(start) >= t.latency, "%s took %v over a link of %v: do clients talk only to Store.Addrs?", what, time.Since(start), t.latency)
	}
	healed := t.openFragile()
	healed.heal()
	for _, c := range []*anylock.Client{t.open(), healed.Client} {
		t.free(c, "warm") // or the time could be that of making a session
		var held *anylock.Lease
		takesARoundTrip("Lock", func() { held = t.lock(c, "x") })
		takesARoundTrip("Inspect", func() { t.queue(c, "x", 1, 0) })
		takesARoundTrip("Unlock", func() { t.unlock(c, held) })
	}
}

// manyLocksAreRenewedAndReleased has more locks than one round trip each would take or release
// within the timeout, or renew within their TTL.
func manyLocksAreRenewedAndReleased(t *trial) {
	const locks = int(timeout/wideArea) + 50
	a, b := t.open(anylock.WithDefaultTTL(3*shortTTL)), t.open()
	leases := make([]*anylock.Lease, locks)
	t.together(locks, func(i int) {
		var err error
		leases[i], err = a.TryLock(t.ctx, fmt.Sprint(i))
		t.ok(err)
	})
	t.sleep(leases[0].TTL())
	for _, lease := range leases {
		t.ok(lease.Err())
	}
	t.busy(b, leases[0].Name())

	t.ok(a.Close())
	for s, err := range b.List(t.ctx, "") {
		t.ok(err)
		t.fatalf("%q is still held after Close", s.Name)
	}
}
