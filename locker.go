package anylock

import (
	"context"
	"fmt"
	"time"
)

// A Locker takes and releases named locks. [Client] is one.
//
// A name is 1 to 512 bytes of anything, compared byte for byte. The ctx of an
// acquire bounds the wait, not the lease. An acquire that fails holds nothing.
type Locker interface {
	// Lock waits until it has the lock or ctx ends, riding out outages.
	Lock(ctx context.Context, name string, opts ...Option) (*Lease, error)

	// TryLock does not wait for a holder. It gives ErrLocked if someone else
	// holds, is queued for or is contending for the name, and ErrUnavailable if
	// the store did not answer.
	TryLock(ctx context.Context, name string, opts ...Option) (*Lease, error)

	// TryLockTimeout is TryLock, but keeps trying for as long as wait. It makes
	// at least one whole attempt, and returns within wait plus the client's
	// timeout.
	TryLockTimeout(ctx context.Context, name string, wait time.Duration, opts ...Option) (*Lease, error)

	// Unlock ends a lease, even if ctx has ended, and releases the lock once all
	// leases on it have been unlocked. It gives ErrLost if the lease was lost.
	// If it gives ErrUnavailable, the release goes on in the background.
	Unlock(ctx context.Context, lease *Lease) error
}

var _ Locker = (*Client)(nil)

// Lock implements [Locker].
func (c *Client) Lock(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	o := newAcquireOptions(opts)
	return c.acquire(ctx, name, &o)
}

// TryLock implements [Locker].
func (c *Client) TryLock(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	return c.TryLockTimeout(ctx, name, 0, opts...)
}

// TryLockTimeout implements [Locker].
func (c *Client) TryLockTimeout(ctx context.Context, name string, wait time.Duration, opts ...Option) (*Lease, error) {
	o := newAcquireOptions(opts)
	o.limitWait(wait)
	return c.acquire(ctx, name, &o)
}

// Unlock implements [Locker].
func (c *Client) Unlock(_ context.Context, lease *Lease) error {
	if lease == nil || lease.client == nil {
		return c.fail("unlock", "", fmt.Errorf("%w: the lease is nil, or no client granted it", ErrNotHeld))
	}
	if lease.client != c {
		return c.fail("unlock", lease.Name(), fmt.Errorf("%w: the lease belongs to another client", ErrNotHeld))
	}
	return c.unlock(lease)
}
