package move

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/optional"
)

// A side is one of the two stores.
type side int

const (
	oldSide side = iota
	newSide
)

var sideNames = [2]string{"old", "new"}

// probePrefix starts the names of the locks that are taken only to learn something about a store.
const probePrefix = layout.Reserved + "m"

var errNotFree = errors.New("it did not grant a lock that nobody uses")

// during is the Conn of a "during" client.
type during struct {
	stores [2]optional.Conn // by side; the new one's numbers have the base
	record *switchRecord
	clock  Clock

	prober  *borrower // in the old store
	vetting *semaphore.Weighted
	vetted  atomic.Bool // the stores have been found to be two

	mu    sync.Mutex       // also guards the pairs
	pairs map[string]*pair // by ID, from Acquire until both claims are gone
}

// During returns the Conn for a URL with from and token_base.
func During(old, conn backend.Conn, c Config) backend.Conn {
	store := c.complete(conn)
	return &during{stores: [2]optional.Conn{c.complete(old), based{store, c.Base}}, record: newSwitchRecord(store, c), clock: c.clock(),
		prober: newBorrower(old, c), vetting: semaphore.NewWeighted(1), pairs: map[string]*pair{}}
}

// Info has Sessions whatever the stores are, so that the client repeats a Release until the pair can be dropped.
func (d *during) Info() backend.Info {
	info := d.stores[oldSide].Info()
	info.Name, info.Sessions = d.stores[newSide].Info().Name, true
	return info
}

// An oldError is the old store's. The client names the new store in all its errors.
type oldError struct {
	store string
	err   error
}

func (e *oldError) Error() string { return fmt.Sprintf("the old store (%s): %v", e.store, e.err) }
func (e *oldError) Unwrap() error { return e.err }

func (d *during) blame(s side, err error) error {
	if err == nil || s == newSide {
		return err
	}
	return &oldError{d.stores[s].Info().Name, err}
}

func (d *during) Classify(err error) error {
	if old, ok := errors.AsType[*oldError](err); ok {
		return d.stores[oldSide].Classify(old.err)
	}
	return d.stores[newSide].Classify(err)
}

// inBoth does something in the two stores at once, and returns the first's error or else the second's.
func (d *during) inBoth(do func(side, optional.Conn) error) error {
	var errs [2]error
	in := func(s side) func() { return func() { errs[s] = d.blame(s, do(s, d.stores[s])) } }
	together(in(oldSide), in(newSide))
	return cmp.Or(errs[:]...)
}

func (d *during) Ping(ctx context.Context) error {
	if err := d.inBoth(func(_ side, store optional.Conn) error { return store.Ping(ctx) }); err != nil {
		return err
	}
	// An account that may only look cannot take the probe's lock, or any other.
	if err := d.vet(ctx); err != nil && !errors.Is(d.Classify(err), backend.ErrDenied) {
		return err
	}
	return nil
}

// vet refuses two URLs that lead to one store, where each claim would wait for its own twin.
// It takes a lock through the first, and looks for that through the second.
func (d *during) vet(ctx context.Context) error {
	if d.vetted.Load() {
		return nil
	}
	if err := d.vetting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer d.vetting.Release(1)
	if d.vetted.Load() {
		return nil
	}
	name := probePrefix + rand.Text()
	verdict := d.blame(oldSide, errNotFree)
	err := d.prober.with(ctx, []string{name}, func([]backend.Claim) error {
		var queue []backend.Entry
		if queue, verdict = batch.One(ctx, d.stores[newSide].Inspect, name); len(queue) > 0 {
			verdict = fmt.Errorf("%w: %w", backend.ErrInvalid, errSameStore)
		}
		return nil
	})
	err = cmp.Or(d.blame(oldSide, err), verdict)
	d.vetted.Store(err == nil)
	return err
}

func (d *during) Residue(ctx context.Context) ([]string, error) {
	old, err := d.stores[oldSide].Residue(ctx)
	if err != nil {
		return nil, d.blame(oldSide, err)
	}
	residue, err := d.record.residue(ctx)
	return slices.Concat(old, residue), err
}

func (d *during) Purge(ctx context.Context) error {
	return d.inBoth(func(_ side, store optional.Conn) error { return store.Purge(ctx) })
}

func (d *during) Close(ctx context.Context) error      { return d.end(ctx, optional.Conn.Close) }
func (d *during) Disconnect(ctx context.Context) error { return d.end(ctx, optional.Conn.Disconnect) }

func (d *during) end(ctx context.Context, how func(optional.Conn, context.Context) error) error {
	return d.inBoth(func(s side, store optional.Conn) error {
		if s == oldSide {
			d.prober.stop(ctx)
		} else {
			d.record.stop(ctx)
		}
		return how(store, ctx)
	})
}
