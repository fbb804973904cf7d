package memory

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/queue"
)

var errDown = errors.New("the store is set to be down")

type conn struct {
	store *Store
	table *queue.Table
}

func (*conn) Info() backend.Info          { return backend.Info{Name: "memory", OrdersClaims: true} }
func (*conn) Classify(error) error        { return backend.ErrUnavailable }
func (*conn) Close(context.Context) error { return nil }

// locked runs do under the store's mutex, unless the store is down.
func (c *conn) locked(do func(now time.Time)) error {
	s := c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		return errDown
	}
	now := time.Now()
	if now.Sub(s.swept).Abs() > time.Minute { // for results, and claims given up during an outage
		s.swept = now
		for _, t := range s.tables {
			t.Expire(now)
		}
	}
	do(now)
	return nil
}

// each answers a batch. It reports outside the mutex, since reports run the
// client's code.
func each[Q, R any](c *conn, items []Q, report backend.Report[R], do func(item *Q, now time.Time) R) error {
	for i := range items {
		var result R
		if err := c.locked(func(now time.Time) { result = do(&items[i], now) }); err != nil {
			return err
		}
		report(i, result, nil)
	}
	return nil
}

func (c *conn) Ping(context.Context) error { return c.locked(func(time.Time) {}) }

func (c *conn) Acquire(_ context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return each(c, claims, report, func(cl *backend.Claim, now time.Time) backend.Standing {
		return c.withWait(cl, c.table.Acquire(cl, now))
	})
}

func (c *conn) Check(_ context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return each(c, claims, report, func(cl *backend.Claim, now time.Time) backend.Standing {
		return c.withWait(cl, c.table.Check(cl.Name, cl.ID, now))
	})
}

// withWait lets a waiting claim sleep until it is granted or a claim may expire.
func (c *conn) withWait(cl *backend.Claim, s backend.Standing) backend.Standing {
	if s.State != backend.Waiting {
		return s
	}
	name, id := cl.Name, cl.ID
	s.Wait = func(ctx context.Context) (int64, error) {
		var now backend.Standing
		var expiry time.Time
		granted := make(chan int64, 1)
		if err := c.locked(func(t time.Time) {
			if now = c.table.Check(name, id, t); now.State == backend.Waiting {
				c.store.waiters[id], expiry = granted, c.table.NextExpiry(name)
			}
		}); err != nil || now.State != backend.Waiting {
			return now.Seq, err
		}
		timer := time.NewTimer(pace.Ahead(time.Until(expiry)))
		defer timer.Stop()
		select {
		case seq := <-granted:
			return seq, nil
		case <-timer.C:
		case <-ctx.Done():
		}
		c.store.mu.Lock()
		defer c.store.mu.Unlock()
		delete(c.store.waiters, id)
		return 0, nil
	}
	return s
}

func (c *conn) Renew(_ context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return each(c, claims, report, func(cl *backend.Claim, now time.Time) backend.Renewal {
		return backend.Renewal{Alive: c.table.Renew(cl.Name, cl.ID, cl.Seq, now)}
	})
}

func (c *conn) Release(_ context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return each(c, claims, report, func(cl *backend.Claim, now time.Time) bool {
		return c.table.Remove(cl.Name, cl.ID, now)
	})
}

func (c *conn) Inspect(_ context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	return each(c, names, report, func(name *string, now time.Time) []backend.Entry {
		return c.table.Entries(*name, now)
	})
}

func (c *conn) Names(_ context.Context, prefix, _ string) (names []string, next string, err error) {
	err = c.locked(func(time.Time) { names = c.table.Names(prefix) })
	return names, "", err
}

func (c *conn) SetValue(_ context.Context, cl backend.Claim) (held bool, err error) {
	err = c.locked(func(now time.Time) { held = c.table.SetValue(cl.Name, cl.ID, cl.Seq, cl.Value, cl.Since, now) })
	return held, err
}

func (c *conn) Remember(_ context.Context, cl backend.Claim, result []byte, keep time.Duration) (held bool, err error) {
	err = c.locked(func(now time.Time) {
		held = c.table.Remember(cl.Name, cl.ID, cl.Seq, queue.Result{Value: bytes.Clone(result), Expires: now.Add(keep)}, now)
	})
	return held, err
}

func (c *conn) RememberAll(_ context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	return each(c, memos, report, c.table.Record)
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	return batch.Recall(ctx, c, name)
}

func (c *conn) RecallAll(_ context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return each(c, names, report, func(name *string, now time.Time) backend.Recalled { return c.table.Recall(*name, now) })
}

func (c *conn) ResultNames(_ context.Context, prefix, _ string) (names []string, next string, err error) {
	err = c.locked(func(time.Time) { names = c.table.ResultNames(prefix, 0, 1) })
	return names, "", err
}

func (c *conn) ReadResults(_ context.Context, names []string, report backend.Report[backend.Archived]) error {
	return each(c, names, report, func(name *string, now time.Time) backend.Archived { return c.table.ReadResult(*name, now) })
}

func (c *conn) Forget(_ context.Context, cl backend.Claim) (held bool, err error) {
	err = c.locked(func(now time.Time) { held = c.table.Forget(cl.Name, cl.ID, cl.Seq, now) })
	return held, err
}

func (c *conn) Residue(context.Context) (names []string, err error) {
	err = c.locked(func(now time.Time) {
		c.table.Expire(now)
		names = c.table.All()
	})
	return names, err
}

func (c *conn) Purge(context.Context) error {
	return c.locked(func(time.Time) { *c.table = queue.Table{Granted: c.table.Granted} })
}
