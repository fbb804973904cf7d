package adapters

import (
	"context"
	"errors"
	"time"

	"github.com/anylock/anylock"
)

// CronFunc returns a function for AddFunc of robfig/cron, or for any scheduler that calls one. It runs job
// on one replica for each tick, under the lock with that name, and skips a tick while the last run is not over.
// opts apply to that lock, and job's context ends if it is lost.
//
// report gets the errors of job and of the store, but not [ErrSkipped]. It may be nil.
func CronFunc(c *anylock.Client, name string, period time.Duration, job func(context.Context) error, report func(error), opts ...anylock.Option) func() {
	mustFit(name)
	t := newTicks(c, period, opts)
	return func() {
		if err := t.run(name, job); err != nil && !errors.Is(err, ErrSkipped) && report != nil {
			report(err)
		}
	}
}

func (t ticks) run(name string, job func(context.Context) error) error {
	lease, err := t.begin(context.Background(), name)
	if err != nil {
		return err
	}
	defer func() { _ = t.client.Unlock(context.Background(), lease) }() // Do has reported a loss, and a release goes on by itself.
	// Do re-enters the lease, so that Close does not give the lock away under the job.
	return anylock.Do(lease.Context(), t.client, name, job, t.opts...)
}
