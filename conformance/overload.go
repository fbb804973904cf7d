package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/relay"
)

// burstOfReadersIsServed has more readers than two requests at a time could serve within the
// timeout. The delay is long, so that what the store itself takes hardly counts.
func burstOfReadersIsServed(t *trial) {
	const requestDelay, limit = 800 * time.Millisecond, 2 * timeout
	const readers = int(3 * limit / requestDelay)
	a := t.openBy(route{requestDelay: requestDelay}, anylock.WithTimeout(limit))
	t.together(readers, func(int) {
		_, err := a.TryLock(t.ctx, "x", anylock.Shared())
		t.ok(err)
	})
	t.queue(a.Client, "x", readers, 0)
}

// A burstResult counts the outcomes of a burst's calls.
type burstResult struct {
	granted, locked, unsent int64
}

// burst has many readers try the lock "x" at once, on a client that has made no claim yet. Those
// whose claims never reached the driver must say that the client was overloaded.
func (t *trial) burst(c *client, readers int, opts ...anylock.Option) burstResult {
	opts = append(opts, anylock.Shared())
	var granted, locked, overloaded atomic.Int64
	t.together(readers, func(int) {
		switch _, err := c.TryLock(t.ctx, "x", opts...); {
		case err == nil:
			granted.Add(1)
		case errors.Is(err, anylock.ErrLocked):
			locked.Add(1)
		default:
			t.is(err, anylock.ErrUnavailable, "TryLock behind a backlog")
			if errors.Is(err, anylock.ErrOverloaded) {
				overloaded.Add(1)
			}
		}
	})
	r := burstResult{granted: granted.Load(), locked: locked.Load(), unsent: int64(readers) - c.tap.claims.Load()}
	t.expect(overloaded.Load() >= r.unsent, "%d calls were never sent and %d granted, and only %d gave ErrOverloaded", r.unsent, r.granted, overloaded.Load())
	return r
}

// burstBlamesNoStore has the latency on the wire. How many are served then depends on the round trips
// that a driver makes for each reader, which is speed and not a promise, so it is only a figure.
func burstBlamesNoStore(t *trial) {
	const latency = 100 * time.Millisecond
	const readers = int(2 * slack / latency)
	a := t.openBy(route{latency: latency}, anylock.WithTimeout(slack))
	r := t.burst(a, readers)
	t.figure("share_served", float64(r.granted)/float64(readers))
	t.expect(r.locked == 0, "%d readers of a free lock were told that it is locked", r.locked)
	t.expect(r.granted > 0, "none of %d readers of a free lock was served", readers)
}

// backlogStartsNoFallback has more readers than the client can send within its timeout, to a store
// that answers every request.
func backlogStartsNoFallback(t *trial) {
	const readers = 500
	a := t.openBy(route{requestDelay: 500 * time.Millisecond, oneClaimPerName: true}, anylock.WithTimeout(slack))
	writer := t.lock(t.open(), "x")
	r := t.burst(a, readers, anylock.LocalFallback())
	t.ok(writer.Err())
	t.expect(r.granted == 0, "%d of %d readers got in beside a writer, though the store answered", r.granted, readers)
	t.expect(r.unsent > 0, "all %d claims were sent, so there was no backlog to test", readers)

	// A store that had been taken for down would be given less time than a request takes here.
	t.expect(t.free(a.Client, "y", anylock.LocalFallback()) > 0, "after a backlog the lease is local")
}

func brokenConnectionStartsNoFallback(t *trial) {
	type failure struct {
		name   string
		inject func(*client)
	}
	inDriver := func(fail func(context.Context) error) func(*client) {
		return func(c *client) { c.tap.obstruct(breakOneAcquire(fail)) }
	}
	failures := []failure{
		{"failed a request", inDriver(func(context.Context) error { return io.ErrUnexpectedEOF })},
		{"lost a request", inDriver(func(ctx context.Context) error { return delay(ctx, hang) })},
	}
	if len(t.store.Addrs) > 0 { // The driver must then replace a connection, which may be its only one.
		failures = append(failures, failure{"hung", func(c *client) { relay.HangOne(c.relays...) }})
	}
	t.lock(t.open(), "x")
	t.together(len(failures), func(i int) {
		a := t.openFragile(anylock.WithTimeout(slack))
		t.free(a.Client, fmt.Sprint("warm", i))
		failures[i].inject(a)
		_, err := a.TryLock(t.ctx, "x", anylock.LocalFallback())
		t.expect(err != nil, "one connection that %s gave a second holder", failures[i].name)
		if !errors.Is(err, anylock.ErrLocked) {
			t.is(err, anylock.ErrUnavailable, "TryLock over a connection that "+failures[i].name)
		}
		t.busy(a.Client, "x", anylock.LocalFallback())
	})
}

// overloadCostsOnlyTheExcess offers five times what a bottleneck can take. A client that sends its
// oldest calls however little time they have left keeps the store busy, and serves almost none.
func overloadCostsOnlyTheExcess(t *trial) {
	const (
		serviceTime = 100 * time.Millisecond
		interval    = serviceTime / 5
		callLimit   = 2 * time.Second // of each caller
		warmUp      = callLimit / 2   // by when new callers find more than that queued
		measured    = 2 * callLimit
	)
	a := t.openBy(route{oneClaimPerName: true})
	neck := newBottleneck(serviceTime)
	a.tap.obstruct(neck.pass)

	var callers sync.WaitGroup
	var served atomic.Int64
	for start, due := time.Now(), time.Duration(0); due < warmUp+measured; due += interval {
		t.sleep(time.Until(start.Add(due)))
		counts := due >= warmUp
		callers.Go(func() {
			lease, err := a.TryLock(t.within(callLimit), "x", anylock.Shared())
			if err != nil {
				t.expect(isOverload(err), "TryLock in an overload gave %v", err)
				return
			}
			if t.unlock(a.Client, lease); counts {
				served.Add(1)
			}
		})
	}
	callers.Wait()
	capacity := neck.capacity(measured)
	t.figure("share_of_capacity", float64(served.Load())/capacity)
	t.expect(float64(served.Load()) >= capacity/2, "%d calls were served, of a capacity of %.0f", served.Load(), capacity)

	// The callers have left, so their claims must not be sent ahead of the next.
	before := a.tap.claims.Load()
	t.free(a.Client, "x")
	stale := a.tap.claims.Load() - before - 1
	t.expect(stale <= int64(time.Second/serviceTime), "%d claims were sent after their callers had left", stale)
	t.clean(a.Client)
}

// isOverload says whether an error is one that a caller with a deadline may get behind a backlog.
func isOverload(err error) bool {
	return errors.Is(err, anylock.ErrOverloaded) || errors.Is(err, context.DeadlineExceeded)
}
