package adapters

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock"
)

const (
	maxSkew = time.Hour
	// tickWait bounds the wait for another replica that is recording the same tick, or for the store.
	tickWait = 5 * time.Second
)

// ErrSkipped says that a tick is not this replica's to run: another has taken it or leads, or the
// job's last run is not over. It is the usual outcome on all replicas but one.
var ErrSkipped = errors.New("the tick is skipped")

// ticks records the ticks of one period.
type ticks struct {
	client *anylock.Client
	period time.Duration
	opts   []anylock.Option // of the lock that goes with a tick
}

func newTicks(c *anylock.Client, period time.Duration, opts []anylock.Option) ticks {
	if period < 100*time.Millisecond || period > 365*24*time.Hour { // An error at each tick could go unseen.
		panic(fmt.Sprintf("adapters: the period must be from 100ms to 365 days, not %v", period))
	}
	return ticks{c, period, slices.Clone(opts)}
}

// mustFit leaves room in a key for the tick.
func mustFit(name string) {
	if name == "" || len(name) > 480 {
		panic(fmt.Sprintf("adapters: the name must be 1 to 480 bytes, not %d", len(name)))
	}
}

// once calls take unless the current tick of a name has been recorded, and returns what is recorded.
func (t ticks) once(ctx context.Context, name string, take func(context.Context) ([]byte, error)) (result []byte, ran bool, err error) {
	// A timer follows the monotonic clock, so by the wall clock it may fire a little early.
	tick := time.Now().Add(min(t.period/10, time.Second)).Truncate(t.period)
	return t.client.Once(ctx, name+"@"+tick.UTC().Format(time.RFC3339Nano), t.period+maxSkew, take, anylock.WithWait(tickWait))
}

// tryLock takes a name for a replica alone.
func (t ticks) tryLock(ctx context.Context, name string) (*anylock.Lease, error) {
	lease, err := t.client.TryLock(anylock.WithoutLeases(ctx), name, t.opts...)
	if errors.Is(err, anylock.ErrLocked) {
		return nil, fmt.Errorf("%w: %w", ErrSkipped, err)
	}
	return lease, err
}

// begin returns the job's lock if this replica is to run the current tick. Only a replica that finds
// the tick free takes that lock, so those that are only looking make nobody skip.
func (t ticks) begin(ctx context.Context, job string) (lease *anylock.Lease, err error) {
	_, ran, err := t.once(ctx, job, func(context.Context) (_ []byte, err error) {
		lease, err = t.tryLock(ctx, job)
		return nil, err
	})
	switch {
	case err != nil && lease != nil: // Without its record, another replica could run the tick again.
		return nil, errors.Join(err, t.client.Unlock(ctx, lease))
	case err == nil && !ran:
		return nil, fmt.Errorf("%w: it has been taken", ErrSkipped)
	}
	return lease, err
}
