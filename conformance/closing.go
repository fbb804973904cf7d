package conformance

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/election"
)

func closeEndsEverything(t *trial) {
	a, b := t.open(), t.open()
	held, theirs := t.lock(a, "x"), t.lock(b, "busy")
	var waiters []*pending
	for i := range 20 {
		waiters = append(waiters, t.begin(a, "busy", [][]anylock.Option{nil, {anylock.Shared()}}[i%2]...))
	}
	working := make(chan struct{})
	t.workers.Go(func() {
		_ = anylock.Do(t.ctx, a, "work", func(ctx context.Context) error {
			close(working)
			<-ctx.Done()
			time.Sleep(100 * time.Millisecond)
			t.busy(b, "work")
			return nil
		})
	})
	t.queue(b, "work", 1, 0)
	<-working

	t.ok(a.Close())
	for _, w := range waiters {
		t.is(w.wait(slack), anylock.ErrClosed, "a wait")
	}
	t.is(context.Cause(held.Context()), anylock.ErrClosed, "the lease's context")
	t.is(a.Unlock(t.ctx, held), anylock.ErrClosed, "Unlock after Close")
	_, err := a.Lock(t.ctx, "y")
	t.is(err, anylock.ErrClosed, "Lock after Close")
	t.ok(a.Close())
	t.unlock(b, theirs)
	for _, name := range []string{"x", "work", "busy"} {
		t.free(b, name)
	}
}

func closeInAnOutage(t *trial) {
	a, b := t.openFragile(anylock.WithTimeout(quick)), t.open()
	held := t.lock(a.Client, "x")
	t.lock(b, "busy")
	waiter := t.begin(a.Client, "busy")
	t.queue(b, "busy", 1, 1)
	a.cut()
	start := time.Now()
	t.is(a.Close(), anylock.ErrUnavailable, "Close in an outage")
	t.expect(time.Since(start) < 2*quick+slack, "Close took %v", time.Since(start))
	t.is(held.Err(), anylock.ErrClosed, "the lease")
	t.is(waiter.wait(slack), anylock.ErrClosed, "a wait")
}

// A runner runs a function under the lock with a name.
type runner func(ctx context.Context, c *anylock.Client, name string, fn func(context.Context) error) error

var runners = map[string]runner{
	"do": func(ctx context.Context, c *anylock.Client, name string, fn func(context.Context) error) error {
		return anylock.Do(ctx, c, name, fn)
	},
	"once": func(ctx context.Context, c *anylock.Client, name string, fn func(context.Context) error) error {
		_, _, err := c.Once(ctx, name, longTTL, func(ctx context.Context) ([]byte, error) { return nil, fn(ctx) })
		return err
	},
	"election": func(ctx context.Context, c *anylock.Client, name string, fn func(context.Context) error) error {
		return election.New(c, name).Run(ctx, nil, fn)
	},
}

// occupy starts a function that runs until the case ends, whatever its own context says. It returns
// once that has begun.
func (t *trial) occupy(c *anylock.Client, name string, run runner) {
	begun, begin := context.WithCancel(t.ctx)
	t.workers.Go(func() {
		defer begin()
		err := run(t.ctx, c, name, func(context.Context) error {
			begin()
			<-t.ctx.Done()
			return errWork
		})
		t.expect(t.ctx.Err() != nil, "the call on %q gave %v", name, err)
	})
	_ = t.ends(begun, 2*slack)
}

// closeLeavesRunningWorkItsLock has a TTL well above the timeout, so that a lock which Close had
// released would be granted too soon.
func closeLeavesRunningWorkItsLock(t *trial) {
	const ttl = 2 * shortTTL
	a, b := t.open(anylock.WithTimeout(quick), anylock.WithDefaultTTL(ttl)), t.open()
	start := time.Now() // No claim is older, so none expires within a TTL of this.
	idle := t.lock(a, "idle")
	names := slices.Sorted(maps.Keys(runners))
	successors, granted := make([]*task, len(names)), make([]time.Time, len(names))
	t.together(len(names), func(i int) {
		name := names[i]
		t.occupy(a, name, runners[name])
		successors[i] = t.background("the next call on "+strconv.Quote(name), func() error {
			return runners[name](t.ctx, b, name, func(context.Context) error {
				granted[i] = time.Now()
				return nil
			})
		})
	})

	closing := time.Now()
	err := a.Close()
	closed := time.Now()
	t.expect(closed.Sub(closing) < 2*quick+slack, "Close took %v", closed.Sub(closing))
	if !errors.Is(err, anylock.ErrUnavailable) { // The store has confirmed the other releases.
		t.free(b, "idle")
	}
	// Once looks for a result before it runs its function, which is one more round trip.
	expiry := idle.TTL() + t.lateness(ttl) + t.lag() + t.latency
	for i, name := range names {
		t.ok(successors[i].wait(expiry + slack))
		t.expect(granted[i].Sub(start) >= idle.TTL(), "%q was given away under running work after %v, with a TTL of %v", name, granted[i].Sub(start), idle.TTL())
		t.expect(granted[i].Sub(closed) < expiry, "%q was free only %v after Close, with a TTL of %v", name, granted[i].Sub(closed), idle.TTL())
		t.is(err, anylock.ErrLost, "Close under running work")
		t.expect(strings.Contains(err.Error(), strconv.Quote(name)), "the error of Close does not name the lock %q: %v", name, err)
	}
}

func shutdownWaitsForHolders(t *trial) {
	a, b := t.openShort(), t.open()
	held, theirs := t.lock(a, "x"), t.lock(b, "busy")
	waiters := []*pending{t.begin(a, "busy"), t.begin(a, "busy", anylock.Shared())}
	t.queue(b, "busy", 1, 2)

	shutdown := t.background("Shutdown", func() error { return a.Shutdown(t.ctx) })
	for _, w := range waiters {
		t.is(w.wait(slack), anylock.ErrClosed, "a wait")
	}
	_, err := a.TryLock(t.ctx, "y")
	t.is(err, anylock.ErrClosed, "TryLock during Shutdown")
	_, _, err = a.Once(t.ctx, "k", longTTL, gives(nil, nil))
	t.is(err, anylock.ErrClosed, "Once during Shutdown")
	t.queue(b, "busy", 1, 0)

	t.sleep(held.TTL())
	t.ok(held.Err())
	t.busy(b, "x")
	t.ok(anylock.Do(held.Context(), a, "x", anylock.Check))
	t.expect(!shutdown.returned(), "Shutdown did not wait for a lease")
	t.unlock(a, held)
	t.ok(shutdown.wait(2*timeout + slack))
	t.is(a.Unlock(t.ctx, held), anylock.ErrClosed, "Unlock after Shutdown")
	t.free(b, "x")
	t.unlock(b, theirs)
}

func shutdownClosesWhenCtxEnds(t *trial) {
	a, b := t.open(), t.open()
	held := t.lock(a, "x")
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	defer func() { _ = a.Close() }() // This ends a Shutdown that ignores its ctx, so that the case can fail.
	shutdown := t.background("Shutdown", func() error { return a.Shutdown(ctx) })
	t.eventually(slack, func() error {
		if !errors.Is(a.Ping(t.ctx), anylock.ErrClosed) {
			return errors.New("new calls are not refused")
		}
		return nil
	})
	t.busy(b, "x")
	t.ok(held.Err())

	cancel()
	t.is(shutdown.wait(2*timeout+slack), context.Canceled, "Shutdown whose ctx has ended")
	t.is(held.Err(), anylock.ErrClosed, "the lease")
	t.free(b, "x")
}
