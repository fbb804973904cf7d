package anylock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/layout"
)

// maxNames is the most locks that DoAll takes.
const maxNames = 1024

// DoAll is [Do] under 1 to 1024 locks. It waits for them in the order of their names,
// so calls cannot deadlock however they list them. A [Client] takes those that are free
// together, and gives back the later ones before it waits for an earlier one.
//
// A name that is listed twice is taken once, and [WithWait] bounds the wait for all of them. It holds
// nothing after an error, and fn's context ends if any of the locks is lost. [Check] reports such a
// loss a moment sooner. [WithMaxHold] counts for each lock from its own grant.
func DoAll(ctx context.Context, l Locker, names []string, fn func(context.Context) error, opts ...Option) error {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) == 0 || len(names) > maxNames || l == nil || fn == nil {
		return &Error{Op: "lock", Err: invalid("DoAll needs a Locker, a function and 1 to %d names", maxNames)}
	}
	check := checkName
	if c, ok := l.(*Client); ok {
		check = c.checkLockName
	}
	for _, name := range names {
		if err := check(name); err != nil {
			return &Error{Op: "lock", Name: name, Err: err}
		}
	}
	options := newAcquireOptions(opts)
	if c, ok := l.(*Client); ok && options.bad == nil {
		g := &gatherer{client: c, options: options, names: names, reach: len(names)}
		defer g.giveBack()
		return runUnder(ctx, l, names, fn, g.next)
	}
	opts = append(slices.Clip(opts), func(o *acquireOptions) { o.GiveUp = laterOf(options.GiveUp) })
	return runUnder(ctx, l, names, fn, func(ctx context.Context, name string) (*Lease, error) {
		return l.Lock(ctx, name, opts...)
	})
}

// laterOf moves a time to give up that has passed to now, so that each lock has a
// whole attempt.
func laterOf(giveUp time.Time) time.Time {
	if now := time.Now(); !giveUp.IsZero() && giveUp.Before(now) {
		return now
	}
	return giveUp
}

// A gatherer takes the locks of a DoAll in few round trips. It tries many at once without waiting,
// and keeps those before the first that fails. It thus waits for a name only while it holds nothing
// that sorts after it, which is all that a client that takes them one by one relies on.
type gatherer struct {
	client  *Client
	options acquireOptions
	names   []string // that next has yet to return
	reach   int      // how many of them to try at once

	won     []*call   // of the first of names
	failure error     // of the name after those
	tried   time.Time // when that try began
}

// next returns the lease of the next name.
func (g *gatherer) next(ctx context.Context, name string) (*Lease, error) {
	c, o := g.client, g.options
	start := c.observeWait(ctx, name, &o)
	if len(g.won) == 0 && g.failure == nil && min(g.reach, len(g.names)) > 1 {
		g.tryAhead(ctx)
	}
	g.names = g.names[1:]
	if len(g.won) > 0 {
		k := g.won[0]
		c.reportFallback(ctx, k)
		k.lease.disclose()
		g.won = g.won[1:]
		return c.observeResult(ctx, "lock", name, &o, g.tried, k.lease, nil)
	}

	failure := g.failure
	g.failure, g.reach = nil, max(g.reach, 2)
	if err := finalError(ctx, &o, failure); err != nil {
		return c.observeResult(ctx, "lock", name, &o, g.tried, nil, err)
	}
	o.GiveUp = laterOf(o.GiveUp)
	k := c.newAcquire(ctx, name, layout.LockName(name), &o)
	if errors.Is(failure, ErrUnavailable) {
		k.Resume(failure)
	}
	lease, err := c.obtain(ctx, k)
	return c.observeResult(ctx, "lock", name, &o, start, lease, err)
}

// finalError returns what a Lock would after an attempt with this failure, or nil if it would go on.
func finalError(ctx context.Context, o *acquireOptions, failure error) error {
	locked := errors.Is(failure, ErrLocked)
	switch cause := ctx.Err(); {
	case !locked && !errors.Is(failure, ErrUnavailable), o.Overdue(time.Now()), errors.Is(failure, cause):
		return failure
	case locked || cause == nil:
		return cause
	default:
		return engine.WithFailure(cause, failure)
	}
}

func (g *gatherer) tryAhead(ctx context.Context) {
	c, o := g.client, g.options
	g.tried = time.Now()
	o.GiveUp = g.tried
	calls := make([]*call, min(g.reach, len(g.names)))
	for i := range calls {
		calls[i] = c.newAcquire(ctx, g.names[i], layout.LockName(g.names[i]), &o)
		if calls[i].lease.undisclosed = true; i > 0 {
			calls[i].lease.outer = calls[i-1].lease
		}
	}
	var beyond []*Lease
	c.lockAfter(&c.arrivals)
	for _, k := range c.runAllAndUnlock(ctx, calls, (*engine.Engine).Acquire, true) {
		switch {
		case g.failure == nil && k.Err == nil:
			g.won = append(g.won, k)
		case g.failure == nil:
			g.failure = k.Err
		case k.Err == nil:
			beyond = append(beyond, k.lease)
		}
	}
	c.unlockAll(beyond)
	// The locks that are taken in vain are thus at most a few times those that are kept.
	g.reach = 2 * len(g.won)
}

// giveBack unlocks what was won for a DoAll that has ended early.
func (g *gatherer) giveBack() {
	leases := make([]*Lease, len(g.won))
	for i, k := range g.won {
		leases[i] = k.lease
	}
	g.client.unlockAll(leases) // A release that fails goes on in the background.
}
