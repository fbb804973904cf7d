package conformance

import (
	"context"
	"fmt"
	"time"

	"github.com/anylock/anylock"
)

func (t *trial) lock(c *anylock.Client, name string, opts ...anylock.Option) *anylock.Lease {
	return t.lockIn(t.ctx, c, name, opts...)
}

func (t *trial) lockIn(ctx context.Context, c *anylock.Client, name string, opts ...anylock.Option) *anylock.Lease {
	// A call may wait for twenty others, each of which takes several round trips.
	ctx, cancel := context.WithTimeout(t.as(ctx, c), 2*slack+200*t.latency)
	defer cancel()
	lease, err := c.Lock(ctx, name, opts...)
	t.ok(err)
	return lease
}

func (t *trial) unlock(c *anylock.Client, lease *anylock.Lease) { t.ok(c.Unlock(t.ctx, lease)) }

// busy checks that c cannot have a lock.
func (t *trial) busy(c *anylock.Client, name string, opts ...anylock.Option) {
	_, err := c.TryLock(t.ctx, name, opts...)
	t.is(err, anylock.ErrLocked, fmt.Sprintf("TryLock of %.40q, which is held,", name))
}

// free checks that c can have a lock at once, and returns its token.
func (t *trial) free(c *anylock.Client, name string, opts ...anylock.Option) int64 {
	lease, err := c.TryLock(t.ctx, name, opts...)
	t.ok(err)
	t.unlock(c, lease)
	return lease.Token()
}

// queue waits until a lock has so many holders and waiters.
func (t *trial) queue(c *anylock.Client, name string, holders, waiters int) (s anylock.Status) {
	t.eventually(slack, func() (err error) {
		if s, err = c.Inspect(t.ctx, name); err == nil && (len(s.Holders) != holders || len(s.Waiters) != waiters) {
			err = fmt.Errorf("%q has %d holders and %d waiters, want %d and %d", name, len(s.Holders), len(s.Waiters), holders, waiters)
		}
		return err
	})
	return s
}

// ends waits for a context to end, and returns the cause.
func (t *trial) ends(ctx context.Context, limit time.Duration) error {
	select {
	case <-ctx.Done():
	case <-t.within(limit).Done():
		t.fatalf("a context that should end has not, after %v", limit)
	}
	return context.Cause(ctx)
}
