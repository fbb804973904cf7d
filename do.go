package anylock

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"
)

// Do takes the lock, runs fn, and releases the lock when fn returns or panics. fn's context carries
// the lease, and ends when ctx does or the lease is lost. A goroutine that inherits it re-enters the
// lock, and so runs alongside fn, unless you use [WithoutLeases].
//
// Do returns the acquire's error, or else fn's, joined with [ErrLost] if the lease
// was lost meanwhile. A release that fails is logged and retried, not returned,
// since the work was done and must not be repeated.
func Do(ctx context.Context, l Locker, name string, fn func(context.Context) error, opts ...Option) error {
	if l == nil || fn == nil {
		return &Error{Op: "lock", Name: name, Err: invalid("Do needs a Locker and a function")}
	}
	return runUnder(ctx, l, []string{name}, fn, func(ctx context.Context, name string) (*Lease, error) {
		return l.Lock(ctx, name, opts...)
	})
}

// runUnder takes each name by calling lock, runs fn, and unlocks the leases through l.
func runUnder(ctx context.Context, l Locker, names []string, fn func(context.Context) error, lock func(context.Context, string) (*Lease, error)) (err error) {
	jobs := make([]job, 0, len(names))
	defer func() {
		if lost := finishAll(ctx, l, jobs); lost != nil {
			err = errors.Join(err, lost)
		}
	}()
	work := ctx
	for _, name := range names {
		lease, err := lock(work, name)
		if err != nil {
			return err
		}
		if lease == nil || lease.client == nil {
			return &Error{Op: "lock", Name: name, Err: invalid("the Locker gave a lease that no Client granted; in a test, use the memory backend")}
		}
		if !lease.client.beginWork(lease) {
			return lease.client.fail("lock", name, ErrClosed)
		}
		j := job{lease: lease}
		work, j.cancel = workContext(work, lease)
		jobs = append(jobs, j)
	}
	return fn(work)
}

// A job is a function's use of one lease.
type job struct {
	lease  *Lease
	cancel func() // ends the function's context
}

// finishAll unlocks the leases, and returns the losses of those that were lost. On a Client it
// unlocks them together, so that they take few round trips, and a silent store one timeout in all.
func finishAll(ctx context.Context, l Locker, jobs []job) error {
	losses := make([]error, len(jobs))
	for i, j := range slices.Backward(jobs) {
		j.cancel()
		losses[i] = j.lease.client.endWork(j.lease)
	}
	unlock := func(i int) error { return l.Unlock(ctx, jobs[i].lease) }
	if c, ok := l.(*Client); ok && len(jobs) > 1 {
		leases := make([]*Lease, len(jobs))
		for i, j := range jobs {
			leases[i] = j.lease
		}
		errs := c.unlockAll(leases)
		unlock = func(i int) error { return errs[i] }
	}
	for i, j := range slices.Backward(jobs) {
		switch err := unlock(i); {
		case losses[i] != nil:
		case errors.Is(err, ErrLost):
			losses[i] = err
		case err != nil && !errors.Is(err, ErrClosed):
			j.lease.client.logNow(slog.LevelWarn, "release failed", slog.String("name", j.lease.Name()), slog.Any("error", err))
		}
	}
	return errors.Join(losses...)
}

// workContext returns a context that carries the lease, and ends when either the lease or ctx does.
func workContext(ctx context.Context, lease *Lease) (_ context.Context, cancel func()) {
	// The lease's context is the parent, so the result has ended as soon as that has.
	work, end := context.WithCancelCause(lease.Context())
	if ctx.Done() == nil {
		return work, func() { end(nil) }
	}
	stopTimer := func() {}
	if deadline, ok := ctx.Deadline(); ok {
		work, stopTimer = context.WithDeadline(work, deadline)
	}
	stopFollowing := context.AfterFunc(ctx, func() {
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) || !hasPassed(work) {
			end(context.Cause(ctx))
		}
	})
	return work, func() {
		stopFollowing()
		stopTimer()
		end(nil)
	}
}

// hasPassed says whether ctx has a deadline that is about to end it.
func hasPassed(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}

// beginWork makes Close wait for a function, unless it is too late for that.
func (c *Client) beginWork(l *Lease) (begun bool) {
	c.step(func(time.Time) { begun = c.engine.BeginWork(&l.state) })
	return begun
}

// endWork returns an error if the function's lock was lost while it ran.
func (c *Client) endWork(l *Lease) (lost error) {
	c.step(func(now time.Time) { lost = c.engine.EndWork(now, &l.state) })
	return c.fail("hold", l.Name(), lost)
}
