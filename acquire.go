package anylock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/internal/pace"
)

// tidyWait is how long a call whose ctx has ended waits for its claim's removal,
// so that on a healthy store the claim is gone when the call returns.
const tidyWait = 50 * time.Millisecond

// A call is one acquire in progress.
type call struct {
	ctx   context.Context
	name  string // as the caller knows it
	key   string // as the store knows it
	outer *Lease // the innermost lease in ctx, on any name
	terms
	hurried bool   // its last attempt was cut short, as the store is known to be down
	line    *line  // nil unless the call is a plain exclusive one
	claim   *claim // its place in the store's queue, if it has one
}

func newCall(ctx context.Context, name string, opts []Option) *call {
	k := &call{ctx: ctx, name: name, key: keyOf(name), outer: innermost(ctx)}
	for _, opt := range opts {
		if opt != nil {
			opt(&k.terms)
		}
	}
	return k
}

// overdue says whether the call has waited for as long as it may.
func (k *call) overdue(now time.Time) bool {
	return !k.giveUp.IsZero() && !now.Before(k.giveUp)
}

// attemptDeadline is when an attempt that k starts now must end.
func (c *Client) attemptDeadline(k *call, now time.Time) time.Time {
	if k.overdue(now) {
		now = k.giveUp
	}
	return now.Add(c.patience(k))
}

func (c *Client) acquire(k *call) (*Lease, error) {
	if c.observer != nil {
		return c.acquireObserved(k)
	}
	lease, err := c.obtain(k)
	return lease, c.fail("lock", k.name, err)
}

func (c *Client) obtain(k *call) (*Lease, error) {
	if err := checkName(k.name); err != nil {
		return nil, err
	}
	if err := k.check(); err != nil {
		return nil, err
	}
	if k.ttl == 0 {
		k.ttl = c.ttl
	}
	if lease, err := c.reenter(k); lease != nil || err != nil {
		return lease, err
	}
	if err := c.stopped(k.ctx); err != nil {
		return nil, err
	}
	if lease, err := c.takeTurn(k); lease != nil || err != nil {
		return lease, err
	}
	lease, err := c.contend(k)
	if err != nil {
		c.withdraw(k, err)
	}
	return lease, err
}

// contend queues in the store until k is granted, or must end.
func (c *Client) contend(k *call) (*Lease, error) {
	var (
		start    = time.Now()
		failure  error // of the last attempt, if the store did not answer it
		failures int
	)
	for {
		began := time.Now()
		lease, err := c.attempt(k)
		switch {
		case lease != nil:
			return lease, nil
		case isClosed(c.closing):
			return nil, ErrClosed
		case errors.Is(err, ErrLocked):
			failure, failures = nil, 0
		case errors.Is(err, ErrUnavailable):
			failure, failures = err, failures+1
			c.log.Debug("anylock: attempt failed", "backend", c.info.Name, "name", k.name, "error", err)
			if !k.hurried {
				c.health.noteFailure(began)
			}
			if k.fallback {
				if lease := c.fallBack(k, err); lease != nil {
					return lease, nil
				}
				err, failure = ErrLocked, nil // by another call of this client
			}
		case errors.Is(err, k.ctx.Err()):
			return nil, despite(err, failure)
		default:
			return nil, err
		}
		c.tellLine(k, failure)
		if k.overdue(time.Now()) {
			return nil, err
		}
		if lease := c.pause(k, time.Since(start), failures); lease != nil {
			return lease, nil
		}
		if err := c.stopped(k.ctx); err != nil {
			return nil, despite(err, failure)
		}
	}
}

// despite adds the last failure, if there was one, to the reason for a wait's end.
func despite(reason, failure error) error {
	if failure == nil || errors.Is(reason, ErrClosed) {
		return reason
	}
	return fmt.Errorf("%w; last attempt: %w", reason, failure)
}

// attempt asks the store once. It gives ErrLocked if k must wait.
func (c *Client) attempt(k *call) (*Lease, error) {
	k.hurried = c.patience(k) < c.timeout
	deadline := c.attemptDeadline(k, time.Now())
	if k.claim != nil {
		if lease, err := c.recheck(k, deadline); !errors.Is(err, errDropped) {
			return lease, err
		}
	}
	// The call must not find this client's earlier claims in its way.
	if err := c.clearWay(k, deadline); err != nil {
		return nil, err
	}
	return c.enqueue(k, deadline)
}

// pause sleeps until another attempt is worth making, or the store pushes a
// grant.
func (c *Client) pause(k *call, waited time.Duration, failures int) *Lease {
	// However sure a store is to wake its waiters, they look once in each TTL.
	limit := max(k.ttl, time.Second)
	if !k.giveUp.IsZero() {
		limit = min(limit, time.Until(k.giveUp))
	}
	ctx, cancel := context.WithTimeout(k.ctx, limit)
	defer cancel()

	if k.claim == nil && failures == 0 { // a local lease is in its way
		failures = 4
	}
	if failures > 0 {
		pace.Sleep(ctx, pace.Backoff(failures), c.closing)
		return nil
	}
	wait, poll, alive := c.listen(k.claim, cancel)
	if !alive {
		return nil
	}
	if wait == nil {
		const slowestPoll = 300 * time.Millisecond
		pace.Sleep(ctx, pace.Align(min(max(poll, waited/16, time.Millisecond), slowestPoll)), nil)
		return nil
	}
	seq, err := wait(ctx)
	if err != nil {
		pace.Sleep(ctx, pace.Backoff(5), nil)
	} else if seq > 0 {
		return c.acceptPush(k, seq)
	}
	return nil
}

// withdraw ends a call that failed while it was contending.
func (c *Client) withdraw(k *call, cause error) {
	c.mu.Lock()
	var r *removal
	if k.line == nil || !k.line.bequeath(k.claim) {
		if k.claim != nil {
			c.retire(k.claim, time.Time{})
			r = c.startRemoval(k.claim)
		}
		if k.line != nil {
			c.passLine(k.line)
		}
	}
	c.contenders.add(-1)
	c.mu.Unlock()

	switch now := time.Now(); {
	case r == nil, errors.Is(cause, ErrUnavailable):
	case errors.Is(cause, ErrLocked):
		_ = c.await(k.ctx, r.done, c.attemptDeadline(k, now)) // the removal goes on regardless
	default:
		_ = c.await(context.Background(), r.done, now.Add(tidyWait))
	}
}
