package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/background"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/optional"
)

// The switch record is a result in the new store, under this name and the base. It is "1 pending
// <Unix second>" and then "1 confirmed <Unix second>".
//
// A write may reach only a minority of RedLock's servers, so a client that has read the record cannot be
// sure that the next one will. But "confirmed" is written only once "pending" has been acknowledged. Whoever
// reads that needs no write of its own, so a fleet that starts at once does not queue for the record's lock.
const switchName = "switched-to-base-"

func switchNameOf(base int64) string { return fmt.Sprint(layout.Reserved, switchName, base) }

// rewriteAfter keeps the record far from its expiry.
const rewriteAfter = 24 * time.Hour

// A switchRecord is one client's knowledge of whether the new store's tokens count.
type switchRecord struct {
	store    optional.Conn
	name     string
	clock    Clock
	timeout  time.Duration
	interval time.Duration // between looks at a record that may have been lost
	borrower *borrower
	turn     *semaphore.Weighted // to write
	keeper   background.Task
	known    atomic.Bool // every later reader will find the record
}

func newSwitchRecord(store optional.Conn, c Config) *switchRecord {
	r := &switchRecord{store: store, name: switchNameOf(c.Base), clock: c.clock(), timeout: c.Timeout,
		interval: min(max(c.TTL, time.Second), 15*time.Second), borrower: newBorrower(store, c), turn: semaphore.NewWeighted(1)}
	r.keeper.Do = r.keep
	return r
}

// read returns a zero time unless the record is confirmed.
func (r *switchRecord) read(ctx context.Context) (found bool, confirmed time.Time, err error) {
	value, found, err := r.store.Recall(ctx, r.name)
	var second int64
	if _, unreadable := fmt.Sscanf(string(value), "1 confirmed %d", &second); unreadable == nil {
		confirmed = time.Unix(second, 0)
	}
	return found, confirmed, err
}

// seen says whether the switch has begun. It writes nothing.
func (r *switchRecord) seen(ctx context.Context) (bool, error) {
	if r.known.Load() {
		return true, nil
	}
	found, _, err := r.read(ctx)
	return found, err
}

// passed is seen for a client that will act on the answer, which must then be every later client's too.
func (r *switchRecord) passed(ctx context.Context) (bool, error) {
	found, err := r.seen(ctx)
	if err != nil || !found {
		return false, err
	}
	return true, r.confirm(ctx)
}

// confirm makes the switch, unless it has been made.
func (r *switchRecord) confirm(ctx context.Context) error {
	if r.known.Load() {
		return nil
	}
	if err := r.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.turn.Release(1)
	for !r.known.Load() {
		_, confirmed, err := r.read(ctx)
		done := !confirmed.IsZero()
		if err == nil && !done {
			done, err = r.write(ctx, "pending", "confirmed")
		}
		if err != nil {
			return err
		}
		if done {
			r.known.Store(true)
			r.keeper.Within(r.interval)
		} else if r.clock.Pause(ctx); ctx.Err() != nil {
			return errors.New("another client has the lock of the record that switches to token_base")
		}
	}
	return nil
}

// write stores each state in turn. It returns false if another client has the record's lock.
func (r *switchRecord) write(ctx context.Context, states ...string) (written bool, err error) {
	err = r.borrower.with(ctx, []string{r.name}, func(granted []backend.Claim) (err error) {
		for _, state := range states {
			value := fmt.Appendf(nil, "1 %s %d", state, r.clock.Now().Unix())
			if written, err = r.store.Remember(ctx, granted[0], value, backend.MaxKeep); err != nil || !written {
				break
			}
		}
		return err
	})
	return written, err
}

// keep writes the record again if the store has lost it, or it is old.
func (r *switchRecord) keep(ctx context.Context) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	// After an error the next run tries again.
	if _, confirmed, err := r.read(ctx); err == nil && confirmed.IsZero() {
		_, _ = r.write(ctx, "pending", "confirmed")
	} else if err == nil && r.clock.Now().Sub(confirmed) > rewriteAfter {
		_, _ = r.write(ctx, "confirmed")
	}
	return r.interval
}

// residue is the store's without the record, which is meant to stay. A driver's description of it need
// not have its name, so it is forgotten first. Only the conformance suite calls this, on its own namespaces.
func (r *switchRecord) residue(ctx context.Context) ([]string, error) {
	found, _, err := r.read(ctx)
	if found {
		err = r.borrower.with(ctx, []string{r.name}, func(granted []backend.Claim) error {
			_, err := r.store.Forget(ctx, granted[0])
			return err
		})
	}
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	all, err := r.store.Residue(ctx)
	own := slices.DeleteFunc(slices.Clone(all), func(thing string) bool { return !strings.Contains(thing, switchName) })
	return slices.DeleteFunc(all, func(thing string) bool { // ZooKeeper also lists the parents.
		return slices.ContainsFunc(own, func(path string) bool { return strings.HasPrefix(path+"/", thing+"/") })
	}), err
}

func (r *switchRecord) stop(ctx context.Context) {
	r.keeper.Stop()
	r.borrower.stop(ctx)
}
