package adapters

import (
	"context"
	"database/sql"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock"
)

// A GooseLocker implements goose's lock.Locker. It lets one replica at a time run migrations.
type GooseLocker struct {
	client *anylock.Client
	name   string
	opts   []anylock.Option
	turn   *semaphore.Weighted // Unlock cannot tell its callers apart, so one that has lost the lock keeps its turn.
	lease  atomic.Pointer[anylock.Lease]
}

// NewGooseLocker returns a locker for goose.WithLocker, on the lock with that name. goose cannot stop a
// migration whose lock is lost, so give a long [anylock.WithTTL] in opts. Unlock then reports the loss.
func NewGooseLocker(c *anylock.Client, name string, opts ...anylock.Option) *GooseLocker {
	return &GooseLocker{client: c, name: name, opts: slices.Clone(opts), turn: semaphore.NewWeighted(1)}
}

// Lock waits for the lock until ctx ends.
func (g *GooseLocker) Lock(ctx context.Context, _ *sql.DB) error {
	if err := g.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	lease, err := g.client.Lock(ctx, g.name, g.opts...)
	if g.lease.Store(lease); err != nil {
		g.turn.Release(1)
	}
	return err
}

// Unlock has the errors of [anylock.Client.Unlock].
func (g *GooseLocker) Unlock(ctx context.Context, _ *sql.DB) error {
	lease := g.lease.Swap(nil)
	if lease != nil {
		defer g.turn.Release(1)
	}
	return g.client.Unlock(ctx, lease)
}
