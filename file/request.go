package file

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/queue"
)

// A request does one thing to the locks of some names.
type request[R any] struct {
	names   []string
	purpose purpose
	// needs, if it is set, says how much of a file the items at some positions need.
	needs func(items []int) selector
	// peek, if it is set, is tried first without the guard. It says whether it has the result.
	peek func(i int, entries []backend.Entry) (R, bool)
	// edit gets a table with the lock of names[i], which is then saved.
	edit func(i int, t *queue.Table, now time.Time) R
}

// A target is a lock's file, and the positions of the request's items that have its name.
type target struct {
	name, path string
	items      []int
	part       selector
}

// run works on all stripes at once, so that one whose guard is stuck delays no other.
func (r request[R]) run(ctx context.Context, c *conn, report backend.Report[R]) error {
	byName, byStripe := map[string][]int{}, map[*stripe][]target{}
	for i, name := range r.names {
		byName[name] = append(byName[name], i)
	}
	for name, items := range byName {
		s, path := c.locate(name)
		t := target{name, path, items, everything}
		if r.needs != nil {
			t.part = r.needs(items)
		}
		if r.peek != nil {
			t.items = r.peekAt(s, t, report)
		}
		if len(t.items) > 0 {
			byStripe[s] = append(byStripe[s], t)
		}
	}
	var running sync.WaitGroup
	for s, targets := range byStripe {
		if len(byStripe) == 1 {
			r.editAll(ctx, c, s, targets, report)
		} else {
			running.Go(func() { r.editAll(ctx, c, s, targets, report) })
		}
	}
	running.Wait()
	return nil
}

// peekAt returns the items that it could not report.
func (r request[R]) peekAt(s *stripe, t target, report backend.Report[R]) []int {
	_, state, ok := s.peek(t.path, t.part)
	if !ok {
		return t.items
	}
	return slices.DeleteFunc(t.items, func(i int) bool {
		result, known := r.peek(i, state.Entries)
		if known {
			report(i, result, nil)
		}
		return known
	})
}

func (r request[R]) editAll(ctx context.Context, c *conn, s *stripe, targets []target, report backend.Report[R]) {
	results, errs := make([]R, len(r.names)), make([]error, len(targets))
	var counter *os.File
	err := s.locked(ctx, r.purpose, func() (err error) {
		var last int64
		if r.purpose == toAcquire {
			if last, counter, err = s.reserve(len(r.names)); err != nil {
				return err
			}
		}
		for j, target := range targets {
			errs[j] = s.edit(target.path, target.name, r.purpose, target.part, func(t *queue.Table, _ string, now time.Time) {
				t.Advance(last)
				for _, i := range target.items {
					results[i] = r.edit(i, t, now)
				}
			})
		}
		return nil
	})
	if counter != nil { // the sync is the slow part, and others need not wait for it
		c.written.Store(true)
		err = errors.Join(err, counter.Sync(), counter.Close())
	}
	for j, target := range targets {
		for _, i := range target.items {
			report(i, results[i], errors.Join(err, errs[j]))
		}
	}
}

// one edits the lock of one name.
func one[R any](ctx context.Context, c *conn, name string, edit func(t *queue.Table, now time.Time) R) (result R, err error) {
	_ = request[R]{names: []string{name}, edit: func(_ int, t *queue.Table, now time.Time) R { return edit(t, now) }}.
		run(ctx, c, func(_ int, r R, e error) { result, err = r, e })
	return result, err
}
