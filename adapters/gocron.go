package adapters

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/pace"
)

// An Unlocker is what gocron calls a Lock.
type Unlocker interface {
	Unlock(context.Context) error
}

// A GocronLocker is a gocron.Locker, if L is gocron.Lock.
type GocronLocker[L Unlocker] struct{ ticks ticks }

// NewGocronLocker returns a locker for gocron.WithDistributedLocker, or for WithDistributedJobLocker
// where jobs need different periods. Give gocron.Lock as L. opts apply to each job's lock. The lock has
// the job's name, so give jobs that share a function distinct names with gocron.WithName.
//
// gocron asks for the lock when a run leaves its queue, so with LimitModeWait a run that has queued past
// the end of its period is repeated. Use [NewGocronElector] with that mode.
//
// gocron gives errors only to an AfterLockError listener. It cannot stop a job whose lock is lost.
// Shut the scheduler down before closing the client.
func NewGocronLocker[L Unlocker](c *anylock.Client, period time.Duration, opts ...anylock.Option) *GocronLocker[L] {
	return &GocronLocker[L]{newTicks(c, period, opts)}
}

// Lock succeeds on one replica for each tick of a job, and gives [ErrSkipped] on the others.
func (g *GocronLocker[L]) Lock(ctx context.Context, job string) (lock L, err error) {
	held := &jobLock{client: g.ticks.client}
	result, ok := Unlocker(held).(L)
	if !ok {
		return lock, fmt.Errorf("%w: the type argument of NewGocronLocker must be gocron.Lock", anylock.ErrInvalid)
	}
	if held.lease, err = g.ticks.begin(ctx, job); err != nil {
		return lock, err
	}
	return result, nil
}

type jobLock struct {
	client *anylock.Client
	lease  *anylock.Lease
}

func (l *jobLock) Unlock(ctx context.Context) error { return l.client.Unlock(ctx, l.lease) }

// A GocronElector is a gocron.Elector. One replica runs all jobs for as long as it lives, so
// their schedules need not be aligned between replicas.
type GocronElector struct {
	ticks    ticks
	name, id string

	mu    sync.Mutex
	lease *anylock.Lease // nil until it has led
}

// NewGocronElector returns an elector for gocron.WithDistributedElector. The first replica to reach a
// tick takes the lock with that name, with opts, and keeps it. Ticks are missed from a leader's death
// until its TTL has passed. A new leader also skips the periods in which the previous leader has run a
// job, since that one's clock may have been ahead. So give a period that is no longer than the
// interval of the most frequent job. The period does not limit how often the leader itself runs jobs.
//
// gocron discards an elector's errors, so give the client [anylock.WithLogger] to see the store's
// errors.
func NewGocronElector(c *anylock.Client, name string, period time.Duration, opts ...anylock.Option) *GocronElector {
	mustFit(name)
	return &GocronElector{ticks: newTicks(c, period, opts), name: name, id: rand.Text()}
}

// IsLeader returns nil if this replica is to run the jobs that are due now, and [ErrSkipped] if another is.
func (e *GocronElector) IsLeader(ctx context.Context) error {
	lease, err := e.lead(ctx)
	if err != nil {
		return err
	}
	owner, _, err := e.ticks.once(ctx, e.name, func(context.Context) ([]byte, error) { return []byte(e.id), nil })
	switch {
	case err != nil:
		return err
	case string(owner) != e.id:
		return fmt.Errorf("%w: the last leader has run this period's jobs", ErrSkipped)
	}
	return lease.Err()
}

func (e *GocronElector) lead(ctx context.Context) (_ *anylock.Lease, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.lease != nil && e.lease.Err() == nil {
		return e.lease, nil
	}
	_ = e.resignLocked(ctx) // It can only say that the lease has ended.

	ctx, cancel := context.WithTimeout(ctx, tickWait) // A short outage must not cost the tick.
	defer cancel()
	for failures := 1; ; failures++ {
		if e.lease, err = e.ticks.tryLock(ctx, e.name); !errors.Is(err, anylock.ErrUnavailable) || ctx.Err() != nil {
			return e.lease, err
		}
		pace.Sleep(ctx, pace.Backoff(failures), nil)
	}
}

// Resign lets another replica lead from the next period. Call it once the scheduler has shut down with no job
// still running, and before [anylock.Client.Shutdown], which would wait for the leader's lease.
func (e *GocronElector) Resign(ctx context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.resignLocked(ctx)
}

func (e *GocronElector) resignLocked(ctx context.Context) error {
	lease := e.lease
	if e.lease = nil; lease == nil {
		return nil
	}
	return e.ticks.client.Unlock(ctx, lease)
}
