package conformance

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/relay"
)

// faults returns the cases that apply to a store. test is the name of the test
// that a child process runs.
func faults(s Store, test string) []testCase {
	cases := []testCase{{name: "silent_link", run: holderLearnsFirst, sleeps: true}}
	if len(s.Addrs) > 0 {
		cases = append(cases,
			testCase{name: "reset_link", run: resetLink, sleeps: true},
			testCase{name: "lost_reply", run: lostReply, sleeps: true},
			testCase{name: "late_request", run: lateRequest, sleeps: true},
			testCase{name: "slow_link", run: slowLink, sleeps: true})
	}
	if !s.InProcess {
		cases = append(cases, testCase{name: "killed_holder", run: func(t *trial) { killedHolder(t, test) }, sleeps: true})
	}
	if !s.InProcess && runtime.GOOS != "windows" {
		cases = append(cases, testCase{name: "paused_holder", run: func(t *trial) { pausedHolder(t, test) }, sleeps: true})
	}
	cases = append(cases, testCase{name: "nothing_grows", run: nothingGrows})
	for _, f := range s.Faults {
		cases = append(cases, testCase{name: strings.ReplaceAll(f.Name, " ", "_"), run: func(t *trial) { serverFault(t, f) }})
	}
	return append(cases, testCase{name: "random_workload", run: randomWorkload})
}

func resetLink(t *trial) {
	a, b := t.openFragile(), t.openFragile()
	held := t.lock(a.Client, "x")
	waiter := t.beginAgainst(held, b.Client, "x")
	t.queue(a.Client, "x", 1, 1)
	for range 3 {
		a.eachRelay((*relay.Relay).Reset)
		b.eachRelay((*relay.Relay).Reset)
		waiter.stillWaits()
	}
	t.ok(held.Err())
	// The release comes while the waiter cannot hear of it.
	b.eachRelay((*relay.Relay).Refuse)
	t.eventually(slack, func() error { return a.Ping(t.ctx) })
	t.release(a.Client, held)
	t.sleep(300 * time.Millisecond)
	b.heal()
	waiter.granted(2 * slack)
	t.expect(!waiter.overlapped, "two holders at once")
}

// release is unlock for a link that may have just been broken.
func (t *trial) release(c *anylock.Client, lease *anylock.Lease) {
	if err := c.Unlock(t.ctx, lease); !errors.Is(err, anylock.ErrUnavailable) {
		t.ok(err)
	}
}

func lostReply(t *trial) {
	a, b := t.openFragile(anylock.WithTimeout(quick)), t.open()
	other := t.lock(a.Client, "other") // keeps a's session alive
	a.eachRelay((*relay.Relay).DropReplies)
	t.together(2, func(i int) {
		_, err := a.TryLock(t.ctx, []string{"retried", "abandoned"}[i])
		t.is(err, anylock.ErrUnavailable, "TryLock whose reply is lost")
	})
	a.heal()
	t.eventually(2*slack, func() error {
		_, err := a.TryLock(t.ctx, "retried")
		t.expect(!errors.Is(err, anylock.ErrLocked), "a retry found its own first attempt in its way")
		return err
	})
	t.lock(b, "abandoned")
	t.ok(other.Err())
}

func lateRequest(t *trial) {
	const ttl = 3 * shortTTL
	a, b := t.openFragile(anylock.WithTimeout(quick), anylock.WithDefaultTTL(ttl)), t.open()
	other := t.lock(a.Client, "other") // keeps a's session alive
	var cuts, deliveries []func()
	a.eachRelay(func(r *relay.Relay) {
		cut, deliver := r.Detain()
		cuts, deliveries = append(cuts, cut), append(deliveries, deliver)
	})
	lease, err := a.Lock(t.within(200*time.Millisecond), "x")
	if err == nil { // over a new connection
		t.release(a.Client, lease)
	}
	for _, cut := range cuts {
		cut()
	}
	t.sleep(2 * quick) // for the clean-up, which finds nothing
	for _, deliver := range deliveries {
		deliver()
	}
	t.sleep(quick / 2)
	t.begin(b, "x").granted(t.expiry(other) + slack)
	t.ok(other.Err())
}

func slowLink(t *trial) {
	a, b := t.openFragile(anylock.WithDefaultTTL(2*shortTTL)), t.open()
	a.eachRelay(func(r *relay.Relay) { r.Delay(50 * time.Millisecond) })
	held := t.lock(a.Client, "x")
	waiter := t.beginAgainst(held, b, "x")
	t.sleep(held.TTL() * 5 / 4)
	t.unlock(a.Client, held)
	next := waiter.granted(slack)
	t.expect(!waiter.overlapped && next.Token() > held.Token(), "two holders at once, or a token that fell")
}

// recovery is how long a store may take to serve again, after a fault or its end.
const recovery = 6 * slack

// serverFault has two holders, each with a waiter: one whose TTL the fault
// outlasts, and one whose TTL outlasts the fault.
func serverFault(t *trial, f Fault) {
	impatient := anylock.WithTimeout(quick)
	holders := []*anylock.Client{t.openShort(impatient), t.open(impatient)}
	b := t.open(impatient, anylock.WithDefaultTTL(8*shortTTL))
	before := t.lock(b, "token")
	t.release(b, before)

	healed := false
	heal := func() {
		if !healed {
			healed = true
			t.heal(f)
		}
	}
	t.cleanup(heal)
	if f.Prepare != nil {
		t.ok(f.Prepare(t.ctx))
	}
	var held []*anylock.Lease
	var waiters []*pending
	for i, c := range holders {
		held = append(held, t.lock(c, fmt.Sprint(i)))
		waiters = append(waiters, t.beginAgainst(held[i], b, fmt.Sprint(i)))
		t.queue(c, fmt.Sprint(i), 1, 1)
	}
	serves := func(name string) *anylock.Lease { return t.begin(b, name).granted(recovery) }

	start := time.Now()
	t.ok(f.Inject(t.ctx))
	if f.Available {
		t.together(24, func(i int) { serves(fmt.Sprint("during", i)) }) // so many reach every shard
		t.figure("recovery_ms", float64(time.Since(start).Milliseconds()))
	}
	t.sleep(time.Until(start.Add(held[0].TTL() + quick/2)))
	heal()
	after := serves("token")
	t.expect(after.Token() > before.Token(), "token %d came after %d", after.Token(), before.Token())
	if !f.Forgets && time.Since(start) < held[1].TTL()/2 {
		t.ok(held[1].Err())
	}

	t.sleep(quick) // in which a waiter would find a forgotten lock free
	if waiters[0].returned() {
		t.is(t.ends(held[0].Context(), held[0].TTL()+slack), anylock.ErrLost, "a lease that the store forgot")
	}
	overlaps := 0.0
	for i, c := range holders {
		_ = c.Unlock(t.ctx, held[i]) // it may have been lost
		next := waiters[i].granted(recovery)
		t.expect(next.Token() > held[i].Token(), "token %d came after %d", next.Token(), held[i].Token())
		if waiters[i].overlapped {
			overlaps++
		}
	}
	if t.figure("overlaps", overlaps); f.Forgets {
		t.figure("may_forget", 1)
	}
	t.expect(overlaps == 0 || f.Forgets, "two holders at once")
}

// heal ends a fault even if the trial has ended, for the sake of the next.
func (t *trial) heal(f Fault) {
	ctx, cancel := context.WithTimeout(context.Background(), hang)
	defer cancel()
	t.ok(f.Heal(ctx))
}
