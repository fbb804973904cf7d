package move

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/pace"
)

// ErrUnsafe says that the fleet is not in the state that Copy needs.
var ErrUnsafe = errors.New("it is not safe to copy")

var errSwitched = fmt.Errorf(`%w: an "after" client has started, so the new store's records count, and the old store's would undo them`, ErrUnsafe)

// batchesAtOnce bounds Copy's memory, with the sizes of a batch and a result.
const batchesAtOnce = 8

// Progress is what Copy has done so far. A store may list a record twice, and it is then counted twice.
type Progress struct {
	Old Store `json:"old"`
	New Store `json:"new"`
	// Copied and Equal are the old store's records that the new one lacked, and those that it had.
	Copied int `json:"copied"`
	Equal  int `json:"equal"`
	// Removed are those that only the new store had.
	Removed int `json:"removed"`
	// WaitsFor is a key whose lock is taken, if Copy is waiting for one.
	WaitsFor string `json:"-"`
}

type copier struct {
	*tool
	borrower *borrower

	mu       sync.Mutex
	progress Progress
	report   func(Progress)
}

// Copy makes the new store's Once records equal to the old one's, while "during" clients use both. It
// calls report often, and one call at a time. Whenever it stops, it can be run again.
func Copy(ctx context.Context, url string, flags Flags, report func(Progress)) (Progress, error) {
	t, err := newTool(url, flags)
	if err != nil {
		return Progress{}, err
	}
	defer t.close()
	c := &copier{tool: t, borrower: newBorrower(t.during, t.config), progress: Progress{Old: t.old, New: t.new}, report: report}
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*t.config.Timeout)
		defer cancel()
		c.borrower.stop(ctx)
	}()
	ping := func(ctx context.Context) error { return t.attempt(ctx, t.Ping) }
	for _, step := range []func(context.Context) error{ping, c.checkFleet, c.checkBases, c.copyOld, c.removeExtras, c.checkFleet} {
		if err := step(ctx); err != nil {
			return c.progress, err
		}
	}
	return c.progress, nil
}

// checkFleet looks for clients that write results to only one store.
func (c *copier) checkFleet(ctx context.Context) error {
	r, err := c.status(ctx)
	if r.Phase == Switched {
		return errSwitched
	}
	for _, l := range r.Lone {
		switch l.Client {
		case OldOnlyClient:
			return fmt.Errorf(`%w: %.80q has a claim on %.80q in the old store alone; give every client the "during" URL first, with this token_base`, ErrUnsafe, l.Owner, l.Name)
		case AfterClient:
			return fmt.Errorf(`%w: %.80q holds %.80q in the new store alone, with another token_base or none; it may be another application, `+
				`whose records would be removed`, ErrUnsafe, l.Owner, l.Name)
		case OtherClient:
			if l.Store == sideNames[oldSide] && !c.flags.Force {
				return fmt.Errorf(`%w: %.80q in the old store is another library's lock, which "after" clients would not exclude, or a key that is no lock; `+
					`give --force if no such lock matters`, ErrUnsafe, l.Name)
			}
		}
	}
	return err
}

func (c *copier) copyOld(ctx context.Context) error {
	return c.compare(ctx, oldSide, c.reconcile)
}

// removeExtras counts the new store's other records before it removes any. If they are most of its records,
// the old store has probably lost its own or is the wrong one, and they may be the only copies.
func (c *copier) removeExtras(ctx context.Context) error {
	const mostKept = 1 << 12
	var names []string
	extras := 0
	err := c.compare(ctx, newSide, func(_ context.Context, differing []string) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if extras += len(differing); extras <= mostKept {
			names = append(names, differing...)
		}
		return nil
	})
	switch kept := c.progress.Copied + c.progress.Equal; {
	case err != nil:
		return err
	case extras > kept && !c.flags.Force:
		return fmt.Errorf("%w: %s has %d records that %s lacks, and that has only %d; check the URL and the old store, or give --force to remove them",
			ErrUnsafe, c.new, extras, c.old, kept)
	case extras > mostKept:
		return c.compare(ctx, newSide, c.reconcile)
	}
	slices.Sort(names)
	for names := range slices.Chunk(slices.Compact(names), backend.MaxBatch) {
		if err := c.reconcile(ctx, names); err != nil {
			return err
		}
	}
	return nil
}

// compare gives do each batch of the records that one store lists and the other does not have alike. It takes
// no lock: "during" clients keep equal records equal.
func (c *copier) compare(ctx context.Context, listed side, do func(ctx context.Context, differing []string) error) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(batchesAtOnce)
	for names, err := range c.batches(ctx, listed, c.stores[listed].ResultNames, layout.OncePrefix) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return cmp.Or(workers.Wait(), err)
		}
		workers.Go(func() error {
			differing, err := c.differing(ctx, listed, names)
			if err != nil {
				return err
			}
			return do(ctx, differing)
		})
	}
	return workers.Wait()
}

func (c *copier) note(change func(*Progress)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.progress)
	c.report(c.progress)
}

func (c *copier) read(ctx context.Context, names []string) ([2][]backend.Archived, error) {
	return readBoth(ctx, c.during, names, func(s side) method[string, backend.Archived] { return c.stores[s].ReadResults })
}

// agree allows for the time between two reads, and for a store that rounds a record's time up.
func agree(old, copied backend.Archived) bool {
	return old.Found == copied.Found && bytes.Equal(old.Result, copied.Result) && !copied.Partial &&
		copied.Left >= old.Left-time.Second && copied.Left <= old.Left+old.Left/16+4*time.Second
}

func (c *copier) differing(ctx context.Context, listed side, names []string) (todo []string, _ error) {
	var stored [2][]backend.Archived
	if err := c.persist(ctx, func(ctx context.Context) (err error) {
		stored, err = c.read(ctx, names)
		return err
	}); err != nil {
		return nil, err
	}
	equal := 0
	for i, name := range names {
		if old := stored[oldSide][i]; !agree(old, stored[newSide][i]) {
			todo = append(todo, name)
		} else if old.Found && listed == oldSide {
			equal++
		}
	}
	c.note(func(p *Progress) { p.Equal += equal })
	return todo, nil
}

// reconcile equalises a batch of records, each as soon as its lock is free.
func (c *copier) reconcile(ctx context.Context, todo []string) error {
	for rounds := 0; len(todo) > 0; rounds++ {
		if rounds > 0 { // A function is running under that key, or a dead client's claim has yet to expire.
			c.note(func(p *Progress) { p.WaitsFor = todo[0][len(layout.OncePrefix):] })
			pace.Sleep(ctx, pace.Backoff(rounds), nil)
		}
		if err := c.persist(ctx, func(ctx context.Context) error {
			return c.borrower.with(ctx, todo, func(granted []backend.Claim) error {
				done, err := c.equalise(ctx, granted)
				todo = slices.DeleteFunc(todo, func(name string) bool { return slices.Contains(done, name) })
				return err
			})
		}); err != nil {
			return err
		}
	}
	return nil
}

// equalise writes the new store's records under their locks, and returns the names of those that it has.
// It needs both stores' locks: a holder that has lost only the new one may still write to the old store.
func (c *copier) equalise(ctx context.Context, granted []backend.Claim) (done []string, err error) {
	if c.record.known.Load() { // Each grant has looked.
		return nil, errSwitched
	}
	stored, err := c.read(ctx, mapped(granted, func(cl backend.Claim) string { return cl.Name }))
	if err != nil {
		return nil, err
	}
	held, errs := make([]bool, len(granted)), make([]error, len(granted))
	var small []entry
	var singles errgroup.Group
	singles.SetLimit(batchesAtOnce)
	for i, cl := range granted {
		p, legs := c.held(&cl)
		old := stored[oldSide][i]
		keep := min(max((old.Left+time.Millisecond-1).Truncate(time.Millisecond), backend.MinKeep), backend.MaxKeep)
		if old.Found && len(old.Result) <= backend.MaxValue {
			small = append(small, entry{backend.Memo{Claim: cl, Result: old.Result, Keep: keep}, p, i})
			continue
		}
		singles.Go(func() error {
			if old.Found {
				held[i], errs[i] = c.stores[newSide].Remember(ctx, legs[newSide].Claim, old.Result, keep)
			} else {
				held[i], errs[i] = c.stores[newSide].Forget(ctx, legs[newSide].Claim)
			}
			return nil
		})
	}
	c.rememberIn(ctx, newSide, small, func(e entry, r backend.Remembered, err error) { held[e.position], errs[e.position] = r.Held, err })
	_ = singles.Wait() // errs has the errors.
	c.note(func(p *Progress) {
		for i, cl := range granted {
			if !held[i] || errs[i] != nil {
				continue
			}
			if done, p.WaitsFor = append(done, cl.Name), ""; stored[oldSide][i].Found {
				p.Copied++
			} else if stored[newSide][i].Found {
				p.Removed++
			}
		}
	})
	if err = cmp.Or(errs...); err == nil && len(done) == 0 {
		err = errors.New("the locks expired before their records were written; the URL's ttl may be too short")
	}
	return done, err
}
