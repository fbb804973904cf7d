package conformance

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
)

// burstOfReadersIsServed has more readers than one round trip each would serve within the timeout.
func burstOfReadersIsServed(t *trial) {
	const latency = 100 * time.Millisecond
	const readers = int(timeout / latency * 5 / 4)
	a := t.openBy(route{latency: latency})
	t.together(readers, func(int) {
		_, err := a.TryLock(t.ctx, "x", anylock.Shared())
		t.ok(err)
	})
	t.queue(a.Client, "x", readers, 0)
}

// backlogStartsNoFallback has more readers than the client can send within its timeout, to a store
// that answers every request.
func backlogStartsNoFallback(t *trial) {
	const readers = 500
	a, b := t.openBy(route{requestDelay: 500 * time.Millisecond, oneClaimPerName: true}, anylock.WithTimeout(slack)), t.open()
	writer := t.lock(b, "x")
	var granted, overloaded atomic.Int64
	t.together(readers, func(int) {
		switch _, err := a.TryLock(t.ctx, "x", anylock.Shared(), anylock.LocalFallback()); {
		case err == nil:
			granted.Add(1)
		case errors.Is(err, anylock.ErrOverloaded):
			overloaded.Add(1)
			fallthrough
		case !errors.Is(err, anylock.ErrLocked):
			t.is(err, anylock.ErrUnavailable, "TryLock behind a backlog")
		}
	})
	t.ok(writer.Err())
	t.expect(granted.Load() == 0, "%d of %d readers got in beside a writer, though the store answered", granted.Load(), readers)
	unsent := readers - a.tap.claims.Load()
	t.expect(unsent > 0, "all %d claims were sent, so there was no backlog to test", readers)
	t.expect(overloaded.Load() >= unsent, "%d calls were never sent, and only %d gave ErrOverloaded", unsent, overloaded.Load())

	// A store that had been taken for down would be given less time than a request takes here.
	t.expect(t.free(a.Client, "y", anylock.LocalFallback()) > 0, "after a backlog the lease is local")
}

func brokenConnectionStartsNoFallback(t *trial) {
	failures := []struct {
		name string
		fail func(context.Context) error
	}{
		{"was reset", func(context.Context) error { return io.ErrUnexpectedEOF }},
		{"hung", func(ctx context.Context) error { return delay(ctx, hang) }},
	}
	t.lock(t.open(), "x")
	t.together(len(failures), func(i int) {
		a := t.openBy(route{}, anylock.WithTimeout(slack))
		a.tap.obstruct(breakOneAcquire(failures[i].fail))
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
		patience    = 2 * time.Second // of each caller
		warmUp      = patience / 2    // by when new callers find more than that queued
		measured    = 2 * patience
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
			lease, err := a.TryLock(t.within(patience), "x", anylock.Shared())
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
