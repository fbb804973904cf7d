package file

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/background"
	"github.com/anylock/anylock/internal/queue"
)

type conn struct {
	dir     string // the namespace's
	stripes [16]stripe
	sweeper background.Task
	written atomic.Bool // the folder has taken a write
}

func connect(dir, namespace string) *conn {
	c := &conn{dir: filepath.Join(dir, "anylock-"+digest(namespace))}
	for i := range c.stripes {
		s := &c.stripes[i]
		s.folder, s.dir, s.guard.turn = folder(dir), filepath.Join(c.dir, strconv.FormatInt(int64(i), 16)), make(chan struct{}, 1)
	}
	c.sweeper.Do = c.sweep
	return c
}

// locate returns the stripe and the file of a lock.
func (c *conn) locate(name string) (*stripe, string) {
	file := digest(name) + ".json"
	digit, _ := strconv.ParseUint(file[:1], 16, 4)
	s := &c.stripes[digit]
	return s, filepath.Join(s.dir, file)
}

func (*conn) Info() backend.Info { return backend.Info{Name: "file", OrdersClaims: true} }

// Classify takes a file system that was always read-only for a wrong choice of folder,
// and one that has become so for an outage, which waiters should sit out.
func (c *conn) Classify(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS) && !c.written.Load():
		return backend.ErrDenied
	case errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ENAMETOOLONG), errors.Is(err, syscall.EINVAL):
		return backend.ErrInvalid
	}
	return backend.ErrUnavailable
}

func (c *conn) Ping(context.Context) error {
	err := c.stripes[0].probe()
	if err == nil {
		c.written.Store(true)
	}
	return err
}

func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	c.sweeper.Start()
	return request[backend.Standing]{names: queue.Names(claims), purpose: toAcquire,
		needs: func(items []int) selector {
			if slices.ContainsFunc(items, func(i int) bool { return !claims[i].Behind }) {
				return everything
			}
			return lastClaim
		},
		edit: func(i int, t *queue.Table, now time.Time) backend.Standing {
			s := t.Acquire(&claims[i], now)
			if claims[i].Behind {
				return backend.Standing{State: backend.Waiting, Order: t.Seq()}
			}
			return c.withWait(&claims[i], s)
		}}.run(ctx, c, report)
}

func upToLastOf(claims []backend.Claim) func(items []int) selector {
	return func(items []int) selector {
		ids := make([]string, len(items))
		for j, i := range items {
			ids[j] = claims[i].ID
		}
		return upTo(ids...)
	}
}

func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return request[backend.Standing]{names: queue.Names(claims), needs: upToLastOf(claims),
		peek: func(i int, entries []backend.Entry) (backend.Standing, bool) {
			standing := c.withWait(&claims[i], queue.Standing(entries, queue.Index(entries, claims[i].ID)))
			return standing, standing.State == backend.Waiting
		},
		edit: func(i int, t *queue.Table, now time.Time) backend.Standing {
			return c.withWait(&claims[i], t.Check(claims[i].Name, claims[i].ID, now))
		}}.run(ctx, c, report)
}

func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return request[backend.Renewal]{names: queue.Names(claims), purpose: toRenew,
		edit: func(i int, t *queue.Table, now time.Time) backend.Renewal {
			// The file has whole microseconds, so its expiry may be up to one earlier.
			return backend.Renewal{Alive: t.Renew(claims[i].Name, claims[i].ID, claims[i].Seq, now), From: now.Add(-time.Microsecond)}
		}}.run(ctx, c, report)
}

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return request[bool]{names: queue.Names(claims), needs: upToLastOf(claims),
		edit: func(i int, t *queue.Table, now time.Time) bool { return t.Remove(claims[i].Name, claims[i].ID, now) },
	}.run(ctx, c, report)
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	return request[[]backend.Entry]{names: names,
		peek: func(_ int, entries []backend.Entry) ([]backend.Entry, bool) { return entries, true },
		edit: func(i int, t *queue.Table, now time.Time) []backend.Entry { return t.Entries(names[i], now) },
	}.run(ctx, c, report)
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	return one(ctx, c, cl.Name, func(t *queue.Table, now time.Time) bool {
		return t.SetValue(cl.Name, cl.ID, cl.Seq, cl.Value, cl.Since, now)
	})
}

// visit shows each lock of a stripe, after it has removed what has expired.
func (s *stripe) visit(ctx context.Context, see func(name string, state queue.State)) error {
	paths, err := s.files()
	return cmp.Or(err, s.visitFiles(ctx, paths, see))
}

func (s *stripe) visitFiles(ctx context.Context, paths []string, see func(name string, state queue.State)) (err error) {
	for _, path := range paths {
		if ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		if name, state, ok := s.peek(path, everything); ok {
			see(name, state)
			continue
		}
		err = cmp.Or(err, s.locked(ctx, toEdit, func() error {
			return s.edit(path, "", toEdit, everything, func(t *queue.Table, name string, _ time.Time) { see(name, t.Save(name)) })
		}))
	}
	return err
}

func (c *conn) Names(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return c.page(ctx, prefix, cursor, func(state queue.State) bool { return len(state.Entries) > 0 })
}

// page reads some files of one stripe. The cursor is the start of a digest, before which all have been read.
func (c *conn) page(ctx context.Context, prefix, cursor string, wanted func(queue.State) bool) (names []string, next string, err error) {
	const mostFiles = 2048
	i, _ := strconv.ParseInt((cursor + "0")[:1], 16, 0)
	s := &c.stripes[i]
	paths, err := s.files()
	if err != nil {
		return nil, "", err
	}
	first, _ := slices.BinarySearch(paths, filepath.Join(s.dir, cursor))
	if paths = paths[first:]; len(paths) > mostFiles {
		paths, next = paths[:mostFiles], filepath.Base(paths[mostFiles])
	} else if int(i)+1 < len(c.stripes) {
		next = strconv.FormatInt(i+1, 16)
	}
	err = s.visitFiles(ctx, paths, func(name string, state queue.State) {
		if wanted(state) && strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	})
	return names, next, err
}

func (c *conn) sweep(ctx context.Context) time.Duration {
	next := time.Minute
	for i := range c.stripes {
		// A stripe whose guard is stuck must leave time for the others.
		ctx, cancel := context.WithTimeout(ctx, time.Minute/time.Duration(len(c.stripes)))
		_ = c.stripes[i].visit(ctx, func(_ string, state queue.State) { // the next sweep tries again
			if expires := state.Result.Expires; !expires.IsZero() {
				next = min(next, time.Until(expires)+5*time.Second)
			}
		})
		cancel()
	}
	return next
}

func (c *conn) Residue(context.Context) (all []string, err error) {
	for i := range c.stripes {
		paths, err := c.stripes[i].files()
		if err != nil {
			return nil, err
		}
		all = append(all, paths...)
	}
	return all, nil
}

func (c *conn) Purge(context.Context) error { return os.RemoveAll(c.dir) }

func (c *conn) Close(context.Context) error {
	c.sweeper.Stop()
	return nil
}
