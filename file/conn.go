package file

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/queue"
)

type conn struct {
	dir     string
	stripes [16]stripe
	sweeper pace.Chore
}

func connect(dir string) *conn {
	c := &conn{dir: dir}
	for i := range c.stripes {
		c.stripes[i] = stripe{filepath.Join(dir, strconv.FormatInt(int64(i), 16)), make(chan struct{}, 1)}
	}
	c.sweeper.Do = c.sweep
	return c
}

func (*conn) Info() backend.Info { return backend.Info{Name: "file"} }

func (*conn) Classify(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return backend.ErrDenied
	case errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ENAMETOOLONG), errors.Is(err, syscall.EINVAL):
		return backend.ErrInvalid
	}
	return backend.ErrUnavailable
}

func (c *conn) Ping(ctx context.Context) error {
	s := &c.stripes[0]
	return s.locked(ctx, func() error { return s.replace(filepath.Join(s.dir, "ping"), []byte("ok\n"), false) })
}

// each edits the lock of each name. With reserve, new claims can be numbered.
func each[R any](ctx context.Context, c *conn, names []string, reserve bool, report backend.Report[R], do func(i int, t *queue.Table, now time.Time) R) error {
	byStripe, files := map[*stripe][]int{}, make([]string, len(names))
	for i, name := range names {
		files[i] = digest(name) + ".json"
		digit, _ := strconv.ParseUint(files[i][:1], 16, 4)
		byStripe[&c.stripes[digit]] = append(byStripe[&c.stripes[digit]], i)
	}
	var wg sync.WaitGroup
	for s, items := range byStripe {
		wg.Go(func() {
			results, errs := make([]R, len(items)), make([]error, len(items))
			err := s.locked(ctx, func() (err error) {
				var last int64
				if reserve {
					last, err = s.reserve(len(items))
				}
				for j, i := range items {
					if errs[j] = err; err == nil {
						errs[j] = s.edit(filepath.Join(s.dir, files[i]), names[i], func(t *queue.Table, _ string, now time.Time) {
							t.Advance(last + int64(j))
							results[j] = do(i, t, now)
						})
					}
				}
				return nil
			})
			for j, i := range items {
				report(i, results[j], errors.Join(err, errs[j]))
			}
		})
	}
	wg.Wait()
	return nil
}

func one[R any](ctx context.Context, c *conn, name string, do func(t *queue.Table, now time.Time) R) (result R, err error) {
	_ = each(ctx, c, []string{name}, false, func(_ int, r R, e error) { result, err = r, e },
		func(_ int, t *queue.Table, now time.Time) R { return do(t, now) })
	return result, err
}

func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	c.sweeper.Start()
	return each(ctx, c, queue.Names(claims), true, report, func(i int, t *queue.Table, now time.Time) backend.Standing {
		return t.Enqueue(claims[i].Name, claims[i].Details, claims[i].NoWait, now)
	})
}

func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return each(ctx, c, queue.Names(claims), false, report, func(i int, t *queue.Table, now time.Time) backend.Standing {
		return t.Check(claims[i].Name, claims[i].ID, now)
	})
}

func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return each(ctx, c, queue.Names(claims), false, report, func(i int, t *queue.Table, now time.Time) backend.Renewal {
		return backend.Renewal{Alive: t.Renew(claims[i].Name, claims[i].ID, claims[i].Seq, now)}
	})
}

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return each(ctx, c, queue.Names(claims), false, report, func(i int, t *queue.Table, now time.Time) bool {
		return t.Remove(claims[i].Name, claims[i].ID, now)
	})
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	return each(ctx, c, names, false, report, func(i int, t *queue.Table, now time.Time) []backend.Entry {
		return t.Entries(names[i], now)
	})
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	return one(ctx, c, cl.Name, func(t *queue.Table, now time.Time) bool { return t.SetValue(cl.Name, cl.ID, cl.Seq, cl.Value, now) })
}

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	defer c.sweeper.Within(keep + time.Second)
	return one(ctx, c, cl.Name, func(t *queue.Table, now time.Time) bool {
		return t.Remember(cl.Name, cl.ID, cl.Seq, queue.Result{Value: result, Expires: now.Add(keep)}, now)
	})
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	r, err := one(ctx, c, name, func(t *queue.Table, _ time.Time) queue.Result { return t.Save(name).Result })
	return r.Value, err == nil && !r.Expires.IsZero(), err
}

// visit edits each lock of a stripe, which removes what has expired.
func (s *stripe) visit(ctx context.Context, see func(t *queue.Table, name string, now time.Time)) error {
	paths, err := s.files()
	for paths := range slices.Chunk(paths, 32) {
		if err != nil {
			break
		}
		err = s.locked(ctx, func() (err error) {
			for _, path := range paths {
				err = errors.Join(err, s.edit(path, "", see))
			}
			return err
		})
	}
	return err
}

// Names has a page for each stripe.
func (c *conn) Names(ctx context.Context, prefix, cursor string) (names []string, next string, err error) {
	i, _ := strconv.Atoi(cursor)
	err = c.stripes[i].visit(ctx, func(_ *queue.Table, name string, _ time.Time) {
		if strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	})
	if i+1 < len(c.stripes) {
		next = strconv.Itoa(i + 1)
	}
	return names, next, err
}

func (c *conn) sweep(ctx context.Context) time.Duration {
	next := time.Minute
	for i := range c.stripes {
		_ = c.stripes[i].visit(ctx, func(t *queue.Table, name string, now time.Time) { // the next sweep tries again
			if expires := t.Save(name).Result.Expires; !expires.IsZero() {
				next = min(next, expires.Sub(now)+5*time.Second)
			}
		})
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
