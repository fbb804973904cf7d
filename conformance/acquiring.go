package conformance

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
)

// quick is the timeout of clients that are meant to time out.
const quick = time.Second

func lockWaitsUntilCtxEnds(t *trial) {
	a, b := t.open(), t.open()
	held := t.lock(a, "x")

	start := time.Now()
	_, err := b.Lock(t.within(200*time.Millisecond), "x")
	t.is(err, context.DeadlineExceeded, "Lock past its deadline")
	t.expect(!errors.Is(err, anylock.ErrUnavailable), "a busy lock gave %v", err)
	t.expect(time.Since(start) < slack, "Lock took %v to see that its ctx had ended", time.Since(start))
	t.queue(a, "x", 1, 0)

	waiter := t.begin(b, "x")
	waiter.stillWaits()
	t.unlock(a, held)
	waiter.granted(slack)
}

func lockRidesOutAnOutage(t *trial) {
	a := t.openFragile(anylock.WithTimeout(quick), anylock.WithDefaultTTL(2*shortTTL))
	a.cut()
	waiter := t.begin(a.Client, "x")
	_, err := a.Lock(t.within(2*quick), "y")
	t.is(err, context.DeadlineExceeded, "Lock past its deadline")
	t.is(err, anylock.ErrUnavailable, "Lock in an outage")
	waiter.stillWaits()
	a.heal()
	waiter.granted(2*shortTTL + t.store.Lateness + slack)
}

func tryLockDoesNotWait(t *trial) {
	a, b := t.open(), t.open()
	held := t.lock(a, "x")
	for _, wait := range []time.Duration{0, -time.Second, time.Nanosecond, 300 * time.Millisecond} {
		start := time.Now()
		_, err := b.TryLockTimeout(t.ctx, "x", wait)
		took := time.Since(start)
		t.is(err, anylock.ErrLocked, "TryLockTimeout of a held lock")
		t.expect(took >= wait && took < wait+slack, "TryLockTimeout(%v) took %v", wait, took)

		lease, err := b.TryLockTimeout(t.ctx, "free", wait)
		t.ok(err)
		t.unlock(b, lease)
	}
	_, err := b.Lock(t.ctx, "x", anylock.WithWait(0))
	t.is(err, anylock.ErrLocked, "Lock with WithWait(0)")
	t.queue(a, "x", 1, 0)

	waiter := t.begin(b, "x", anylock.WithWait(longTTL))
	t.queue(a, "x", 1, 1)
	t.unlock(a, held)
	waiter.granted(slack)
}

func silenceIsNotBusy(t *trial) {
	a := t.openFragile(anylock.WithTimeout(quick))
	a.cut()
	t.together(4, func(i int) {
		wait, start := time.Duration(i/2)*quick/2, time.Now()
		_, err := a.TryLockTimeout(t.ctx, "x", wait)
		t.is(err, anylock.ErrUnavailable, "TryLockTimeout in an outage")
		t.expect(!errors.Is(err, anylock.ErrLocked), "an outage gave %v", err)
		t.expect(time.Since(start) < wait+quick+slack, "TryLockTimeout(%v) took %v", wait, time.Since(start))
	})
}

func failedAcquireHoldsNothing(t *trial) {
	a, b := t.open(), t.open()
	t.lock(a, "other") // keeps a's session alive
	t.together(4, func(i int) {
		for range 50 {
			ctx, cancel := context.WithTimeout(t.ctx, rand.N(10*time.Microsecond<<rand.N(11)))
			opts := [][]anylock.Option{nil, nil, {anylock.Fair()}, {anylock.Shared()}}[i]
			lease, err := a.Lock(ctx, "x", opts...)
			cancel()
			if err == nil {
				t.unlock(a, lease)
			} else {
				t.is(err, context.DeadlineExceeded, "Lock past its deadline")
			}
		}
	})
	t.unlock(b, t.lock(b, "x"))
	t.queue(b, "x", 0, 0)
}

func waitersSleepAndWake(t *trial) {
	a, b := t.open(), t.openBy(route{})
	held := t.lock(a, "x")
	const waiters = 50
	var served atomic.Int64
	for range waiters {
		t.workers.Go(func() {
			t.ok(anylock.Do(t.ctx, b, "x", func(context.Context) error { return nil }))
			served.Add(1)
		})
	}
	t.queue(a, "x", 1, 1) // a client queues once
	t.sleep(2 * time.Second)
	before, start := b.tap.calls.Load(), time.Now()
	t.sleep(2 * time.Second)
	rate := float64(b.tap.calls.Load()-before) / time.Since(start).Seconds()
	t.figure("requests_per_s_while_waiting", rate)
	t.expect(rate <= 25, "%d waiters of one client sent %.0f requests a second", waiters, rate)

	t.unlock(a, held)
	t.eventually(slack, func() error {
		if served.Load() < waiters {
			return errors.New("the waiters were not woken")
		}
		return nil
	})
}

func noCallerStarves(t *trial) {
	a, b := t.open(), t.open()
	greedy, stop := context.WithCancel(t.ctx)
	defer stop()
	for range 4 {
		t.workers.Go(func() {
			for greedy.Err() == nil {
				_ = anylock.Do(greedy, a, "x", func(context.Context) error {
					time.Sleep(100 * time.Microsecond)
					return nil
				})
			}
		})
	}
	for range 10 {
		t.unlock(b, t.lock(b, "x"))
		t.unlock(a, t.lock(a, "x"))
	}
}

func fairIsArrivalOrder(t *trial) {
	clients := t.openSeveral(3)
	lease, holder := t.lock(clients[0], "x"), clients[0]
	order := []int{1, 2, 0, 1, 1, 2, 0}
	var waiters []*pending
	for i, c := range order {
		waiters = append(waiters, t.begin(clients[c], "x", anylock.Fair()))
		t.queue(clients[c], "x", 1, i+1)
	}
	last := t.begin(clients[0], "x")
	for i, c := range order {
		t.unlock(holder, lease)
		lease, holder = waiters[i].granted(slack), clients[c]
	}
	t.unlock(holder, lease)
	last.granted(slack)
}
