package anylock

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Do takes the lock, runs fn, and releases the lock when fn returns or panics.
// fn's context carries the lease, and ends when ctx does or the lease is lost.
//
// Do returns the acquire's error, or else fn's, joined with [ErrLost] if the lease
// was lost meanwhile. A release that fails is logged and retried, not returned,
// since the work was done and must not be repeated.
func Do(ctx context.Context, l Locker, name string, fn func(context.Context) error, opts ...Option) error {
	if l == nil || fn == nil {
		return &Error{Op: "lock", Name: name, Err: invalid("Do needs a Locker and a function")}
	}
	lease, err := l.Lock(ctx, name, opts...)
	if err != nil {
		return err
	}
	return runUnder(ctx, l, lease, fn)
}

// maxNames is the most locks that DoAll takes.
const maxNames = 1024

// DoAll is [Do] under 1 to 1024 locks. It takes them in the order of their names,
// so calls cannot deadlock however they list them. A name that is listed twice is
// taken once, and [WithWait] bounds the wait for all of them. It holds nothing
// after an error, and fn's context ends if any of the locks is lost; [Check] knows a
// moment sooner. [WithMaxHold] counts for each lock from its own grant.
func DoAll(ctx context.Context, l Locker, names []string, fn func(context.Context) error, opts ...Option) error {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) == 0 || len(names) > maxNames || fn == nil {
		return &Error{Op: "lock", Err: invalid("DoAll needs a function and 1 to %d names", maxNames)}
	}
	for _, name := range names {
		if err := checkName(name); err != nil {
			return &Error{Op: "lock", Name: name, Err: err}
		}
	}
	giveUp := newCall(ctx, "", opts).giveUp
	opts = append(slices.Clip(opts), func(t *terms) { t.giveUp = laterOf(giveUp) })
	for _, name := range slices.Backward(names) {
		inner := fn
		fn = func(ctx context.Context) error { return Do(ctx, l, name, inner, opts...) }
	}
	return fn(ctx)
}

// laterOf moves a time to give up that has passed to now, so that each lock has a
// whole attempt.
func laterOf(giveUp time.Time) time.Time {
	if now := time.Now(); !giveUp.IsZero() && giveUp.Before(now) {
		return now
	}
	return giveUp
}

// runUnder runs fn under a lease of l, and unlocks it.
func runUnder(ctx context.Context, l Locker, lease *Lease, fn func(context.Context) error) (err error) {
	c, name := lease.client(), lease.Name()
	if !c.beginWork() {
		return c.fail("lock", name, ErrClosed)
	}
	defer func() {
		lost := c.endWork(lease)
		switch unlockErr := l.Unlock(ctx, lease); {
		case lost != nil:
			err = errors.Join(err, lost)
		case errors.Is(unlockErr, ErrLost):
			err = errors.Join(err, unlockErr)
		case unlockErr != nil && !errors.Is(unlockErr, ErrClosed):
			c.log.Warn("anylock: release failed", "backend", c.info.Name, "name", name, "error", unlockErr)
		}
	}()

	// The lease's context is the parent, so fn's has ended as soon as that has.
	work, cancel := context.WithCancelCause(lease.Context())
	defer cancel(nil)
	if ctx.Done() == nil {
		return fn(work)
	}
	if deadline, ok := ctx.Deadline(); ok {
		var stop context.CancelFunc
		work, stop = context.WithDeadline(work, deadline)
		defer stop()
	}
	defer context.AfterFunc(ctx, func() {
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) || !hasPassed(work) {
			cancel(context.Cause(ctx))
		}
	})()
	return fn(work)
}

// hasPassed says whether ctx has a deadline that is about to end it.
func hasPassed(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}

// beginWork makes Close wait for a function, unless it is too late for that.
func (c *Client) beginWork() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.workers.add(1)
	}
	return !c.closed
}

// endWork returns an error if the function's lock was lost while it ran.
func (c *Client) endWork(l *Lease) error {
	c.mu.Lock()
	defer c.unlockAndTell()
	c.workers.add(-1)
	if l.unlocked { // by the function itself
		return nil
	}
	return c.fail("hold", l.Name(), l.hold.check(time.Now()))
}
