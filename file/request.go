package file

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/queue"
)

// A request does one thing to the locks of some names.
type request[R any] struct {
	names   []string
	purpose purpose
	// peek, if it is set, is tried first without the guard. It says whether it has the result.
	peek func(i int, entries []backend.Entry) (R, bool)
	// edit gets a table with the lock of names[i], which is then saved.
	edit func(i int, t *queue.Table, now time.Time) R
}

// A target is the file of the request's names[index].
type target struct {
	index int
	path  string
}

// run works on all stripes at once, so that one whose guard is stuck delays no other.
func (r request[R]) run(ctx context.Context, c *conn, report backend.Report[R]) error {
	byStripe := map[*stripe]*batch.Part[target, R]{}
	for i, name := range r.names {
		s, path := c.locate(name)
		if r.peek != nil {
			if _, state, ok := s.peek(path); ok {
				if result, ok := r.peek(i, state.Entries); ok {
					report(i, result, nil)
					continue
				}
			}
		}
		if byStripe[s] == nil {
			byStripe[s] = batch.NewPart[target](report)
		}
		byStripe[s].Add(i, target{i, path})
	}
	batch.Run(byStripe, len(c.stripes), func(s *stripe, targets []target, report backend.Report[R]) error {
		r.editAll(ctx, c, s, targets, report)
		return nil
	})
	return nil
}

func (r request[R]) editAll(ctx context.Context, c *conn, s *stripe, targets []target, report backend.Report[R]) {
	results, errs := make([]R, len(targets)), make([]error, len(targets))
	var counter *os.File
	err := s.locked(ctx, r.purpose, func() (err error) {
		var last int64
		if r.purpose == toAcquire {
			if last, counter, err = s.reserve(len(targets)); err != nil {
				return err
			}
		}
		for j, target := range targets {
			errs[j] = s.edit(target.path, r.names[target.index], r.purpose, func(t *queue.Table, _ string, now time.Time) {
				t.Advance(last + int64(j))
				results[j] = r.edit(target.index, t, now)
			})
		}
		return nil
	})
	if counter != nil { // the sync is the slow part, and others need not wait for it
		c.written.Store(true)
		err = errors.Join(err, counter.Sync(), counter.Close())
	}
	for j := range targets {
		report(j, results[j], errors.Join(err, errs[j]))
	}
}

// one edits the lock of one name.
func one[R any](ctx context.Context, c *conn, name string, edit func(t *queue.Table, now time.Time) R) (result R, err error) {
	_ = request[R]{names: []string{name}, edit: func(_ int, t *queue.Table, now time.Time) R { return edit(t, now) }}.
		run(ctx, c, func(_ int, r R, e error) { result, err = r, e })
	return result, err
}
