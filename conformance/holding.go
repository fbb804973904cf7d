package conformance

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
)

// expiry is how long after its last renewal a lease's claim may still be in the way.
func (t *trial) expiry(lease *anylock.Lease) time.Duration {
	return lease.TTL() + t.store.Lateness
}

// lateness is the store's for a TTL. It is given for shortTTL, and on some stores grows with the TTL.
func (t *trial) lateness(ttl time.Duration) time.Duration {
	return time.Duration(float64(t.store.Lateness) * ttl.Seconds() / shortTTL.Seconds())
}

// lag takes the place of slack where a TTL is measured. It is half of shortTTL, so that a store
// which keeps a claim for two TTLs fails, and the time that a takeover spends on the link.
func (t *trial) lag() time.Duration {
	// The last renewal arrives, the waiter hears of the expiry, reads the queue and takes its grant.
	const roundTrips = 4
	return shortTTL/2 + roundTrips*t.latency
}

func leasesRenew(t *trial) {
	a, b, c := t.openShort(), t.open(), t.openShort()
	leases := []*anylock.Lease{t.lock(a, "x"), t.lock(a, "shared", anylock.Shared()), t.lock(a, "permit", anylock.Permits(2))}
	t.expect(leases[0].TTL() >= shortTTL/2, "the TTL is %v; %v was asked for", leases[0].TTL(), shortTTL)
	waiter := t.begin(c, "x")
	queued := t.queue(b, "x", 1, 1).Waiters[0].ID
	for end := time.Now().Add(2*leases[0].TTL() + t.store.Lateness); time.Now().Before(end); t.sleep(shortTTL / 4) {
		for _, lease := range leases {
			t.ok(lease.Err())
			t.busy(b, lease.Name())
		}
	}
	t.expect(t.queue(b, "x", 1, 1).Waiters[0].ID == queued, "a waiter lost its place")
	t.unlock(a, leases[0])
	waiter.granted(slack)
}

func shortOutageLosesNothing(t *trial) {
	a, b := t.openFragile(anylock.WithDefaultTTL(3*shortTTL)), t.open()
	held := t.lock(a.Client, "x")
	t.sleep(held.TTL() / 5) // just as a renewal is due
	a.cut()
	t.sleep(held.TTL() * 4 / 10)
	a.heal()
	t.sleep(held.TTL() * 6 / 10)
	t.ok(held.Err())
	t.busy(b, "x")
	t.unlock(a.Client, held)
}

func holderLearnsFirst(t *trial) {
	a, b := t.openFragile(anylock.WithDefaultTTL(shortTTL)), t.open()
	held := t.lock(a.Client, "x")
	waiter := t.beginAgainst(held, b, "x")
	t.queue(b, "x", 1, 1)
	a.cut()
	next := waiter.succeeds(t.expiry(held) + t.lag())
	t.is(context.Cause(held.Context()), anylock.ErrLost, "the lease's context")
	t.is(anylock.Check(held.Context()), anylock.ErrLost, "Check")
	_, err := a.Lock(context.WithoutCancel(held.Context()), "x")
	t.is(err, anylock.ErrLost, "an acquire under a lost lease")

	// The requests that were held back now arrive, and must bring nothing back.
	a.heal()
	t.is(a.Unlock(t.ctx, held), anylock.ErrLost, "Unlock of a lost lease")
	t.busy(t.open(), "x")
	t.unlock(b, next)
	t.queue(b, "x", 0, 0)
	t.unlock(a.Client, t.lock(a.Client, "x"))
}

func removalIsReported(t *trial) {
	a, b := t.openShort(), t.open()
	other := t.lock(a, "other")
	for name, opts := range map[string][]anylock.Option{"x": nil, "shared": {anylock.Shared()}} {
		held := t.lock(a, name, opts...)
		waiter := t.begin(b, name)
		id := t.queue(b, name, 1, 1).Holders[0].ID
		t.ok(b.ForceUnlock(t.ctx, name, id))
		t.is(t.ends(held.Context(), held.TTL()), anylock.ErrLost, "the lease of a removed claim")
		next := waiter.granted(slack)
		t.follows(held, next)
		t.is(b.ForceUnlock(t.ctx, name, id), anylock.ErrNotHeld, "ForceUnlock of a claim that is gone")
		t.is(a.Unlock(t.ctx, held), anylock.ErrLost, "Unlock of a lost lease")
		t.busy(a, name)
		t.ok(other.Err())

		// A waiter that is removed queues again, and is not granted meanwhile.
		waiter = t.begin(a, name)
		t.ok(b.ForceUnlock(t.ctx, name, t.queue(b, name, 1, 1).Waiters[0].ID))
		waiter.stillWaits()
		t.unlock(b, next)
		waiter.granted(held.TTL() + slack)
	}
	t.busy(b, "other")
}

func inspectAndList(t *trial) {
	const owner = "ünïcode \x00 'owner' 1 2"
	a, b := t.open(anylock.WithOwner(owner)), t.open(anylock.WithOwner("b"))
	value := bytes.Repeat([]byte("\x00\xff\n'"), 1024)
	start := time.Now()
	held := t.lock(a, "jobs/1", anylock.WithValue(value))
	t.begin(b, "jobs/1", anylock.Permits(7))
	s := t.queue(b, "jobs/1", 1, 1)
	h, w := s.Holders[0], s.Waiters[0]
	t.expect(h.Owner == owner && h.Mode == anylock.ModeExclusive && h.Token == held.Token() && bytes.Equal(h.Value, value) && h.TTL > 0,
		"the holder shows as owner %q, %s, token %d (want %d), TTL %v, %d bytes", h.Owner, h.Mode, h.Token, held.Token(), h.TTL, len(h.Value))
	t.expect(h.Since.Sub(start).Abs() < slack, "the holder shows as there since %v", h.Since)
	t.expect(w.Owner == "b" && w.Mode == anylock.ModePermit && w.Permits == 7 && w.Token == 0, "the waiter shows as %+v", w)

	t.ok(held.SetValue(t.ctx, []byte("new")))
	h = t.queue(a, "jobs/1", 1, 1).Holders[0]
	t.expect(string(h.Value) == "new" && h.Token == held.Token(), "after SetValue the holder shows as %+v", h)

	const more = 150
	t.together(more, func(i int) { t.lock(a, "jobs/n"+strconv.Itoa(i), anylock.Shared()) })
	t.lock(a, "jobs%")
	for prefix, want := range map[string]int{"": more + 2, "jobs/": more + 1, "jobs/1": 1, "jobs%": 1, "jobs_": 0, "*": 0} {
		got := 0
		for _, err := range b.List(t.ctx, prefix) {
			t.ok(err)
			got++
		}
		t.expect(got == want, "List(%q) gave %d names, want %d", prefix, got, want)
	}
	t.queue(b, "never used", 0, 0)
}

func theDeadCostOneTTL(t *trial) {
	const dead = 6
	b := t.open()
	var doomed []*client
	for range dead {
		doomed = append(doomed, t.openFragile(anylock.WithDefaultTTL(shortTTL)))
	}
	held := t.lock(doomed[0].Client, "x")
	for _, c := range doomed[1:] {
		t.begin(c.Client, "x")
	}
	t.queue(b, "x", 1, dead-1)
	waiter := t.begin(b, "x")
	t.queue(b, "x", 1, dead)
	t.ok(held.Err())
	for _, c := range doomed {
		c.cut()
	}
	waiter.granted(t.expiry(held) + t.lag())
}

// tryLockAfterTheDead has no waiter that could have cleared the way.
func tryLockAfterTheDead(t *trial) {
	a := t.openFragile(anylock.WithDefaultTTL(shortTTL))
	held := t.lock(a.Client, "exclusive")
	t.lock(a.Client, "shared", anylock.Shared())
	t.lock(a.Client, "permit", anylock.Permits(2))
	t.lock(a.Client, "queue")
	t.begin(a.Client, "queue", anylock.Fair())
	t.queue(a.Client, "queue", 1, 1)
	a.cut()
	t.sleep(t.expiry(held) + t.lag())
	t.together(4, func(i int) { t.free(t.open(), []string{"exclusive", "shared", "permit", "queue"}[i]) })
}

type key struct{}

func leaseContext(t *trial) {
	a := t.open()
	ctx, cancel := context.WithCancel(context.WithValue(t.ctx, key{}, "value"))
	held := t.lockIn(ctx, a, "x")
	cancel()
	t.expect(held.Context().Err() == nil && held.Err() == nil, "the lease ended with the acquire's ctx")
	t.expect(held.Context().Value(key{}) == "value", "the lease's context lacks the acquire's values")
	found, _ := anylock.FromContext(held.Context(), "x")
	t.expect(found == held, "FromContext did not find the lease")
	t.ok(anylock.Check(held.Context()))
	t.is(anylock.Check(t.ctx), anylock.ErrNotHeld, "Check without a lease")
	t.unlock(a, held)
	t.is(context.Cause(held.Context()), anylock.ErrNotHeld, "the context of an unlocked lease")

	b := t.open()
	ctx, cancel = context.WithCancel(t.ctx)
	t.is(anylock.Do(ctx, a, "x", func(ctx context.Context) error {
		cancel()
		err := t.ends(ctx, slack)
		t.busy(b, "x") // until the function returns
		return err
	}), context.Canceled, "Do")
}

func maxHold(t *trial) {
	const limit = 500 * time.Millisecond
	a, b := t.openShort(), t.open()
	start := time.Now()
	held := t.lock(a, "x", anylock.WithMaxHold(limit))
	waiter := t.beginAgainst(held, b, "x")
	t.is(t.ends(held.Context(), limit+t.lag()), anylock.ErrLost, "a lease past its longest hold")
	t.expect(time.Since(start) >= limit, "the lease ended after %v", time.Since(start))
	waiter.granted(held.TTL() + t.lag())
	t.expect(waiter.at.Sub(start) >= limit+held.TTL(), "the claim went after %v", waiter.at.Sub(start))
}

func reentrancy(t *trial) {
	tapped, b := t.openBy(route{}), t.open()
	a := tapped.Client
	outer := t.lock(a, "x")
	var asked atomic.Bool
	tapped.tap.obstruct(func(_ context.Context, m method, send func() error) error {
		if m != methodRenew { // On ZooKeeper a client's first claim is due for one at once.
			asked.Store(true)
		}
		return send()
	})
	inner := t.lockIn(outer.Context(), a, "x")
	innermost := t.lockIn(inner.Context(), a, "x", anylock.Shared())
	t.expect(inner != outer && inner.Token() == outer.Token(), "a re-entry is not a new lease with the same token")
	t.expect(!asked.Load(), "a re-entry went to the store")

	refused := func(ctx context.Context, c *anylock.Client, name string, want error, opts ...anylock.Option) {
		_, err := c.TryLock(ctx, name, opts...)
		t.is(err, want, fmt.Sprintf("TryLock of %q", name))
	}
	refused(outer.Context(), a, "x", anylock.ErrLocked) // re-entries under one lease take turns
	refused(anylock.WithoutLeases(inner.Context()), a, "x", anylock.ErrLocked)
	refused(inner.Context(), b, "x", anylock.ErrLocked)
	for _, lease := range []*anylock.Lease{outer, innermost} {
		t.unlock(a, lease)
		t.busy(b, "x")
	}
	t.unlock(a, inner)
	t.free(b, "x")
	stranger := t.lockIn(context.WithoutCancel(outer.Context()), a, "x")
	t.expect(stranger.Token() > outer.Token(), "an acquire under an unlocked lease re-entered it")

	refused(t.lock(a, "shared", anylock.Shared()).Context(), a, "shared", anylock.ErrDeadlock)
	two := anylock.Permits(2)
	permit := t.lock(a, "permit", two)
	refused(permit.Context(), a, "permit", anylock.ErrDeadlock)
	t.lockIn(permit.Context(), a, "permit", two)
	refused(permit.Context(), a, "permit", anylock.ErrLocked, two)
}
