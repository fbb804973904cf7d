package cas

import (
	"bytes"
	"context"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

func (d *draft) remember(value []byte, keep time.Duration) {
	d.Result = &result{Value: bytes.Clone(value), Expires: d.now.latest.add(keep)}
}

func (c *conn) Remember(ctx context.Context, cl backend.Claim, value []byte, keep time.Duration) (bool, error) {
	return c.asHolder(ctx, &cl, func(d *draft, _ *claim) error {
		d.remember(value, keep)
		return nil
	})
}

func (c *conn) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	disowning := func(i int, r backend.Remembered, err error) {
		if r.Released {
			c.mu.Lock()
			c.disown(memos[i].Name, memos[i].ID)
			c.mu.Unlock()
		}
		report(i, r, err)
	}
	name := func(m *backend.Memo) string { return m.Name }
	return editEach(c, edit{ctx: ctx, lane: releasing}, memos, disowning, name, func(d *draft, m *backend.Memo) (backend.Remembered, freshness) {
		held := d.holder(m.ID, m.Seq) != nil
		if held {
			d.remember(m.Result, m.Keep)
			d.remove(m.ID)
		}
		return backend.Remembered{Held: held, Released: held}, latest
	})
}

func (c *conn) Forget(ctx context.Context, cl backend.Claim) (bool, error) {
	return c.asHolder(ctx, &cl, func(d *draft, _ *claim) error {
		d.Result = nil
		return nil
	})
}

func (c *conn) ReadResults(ctx context.Context, names []string, report backend.Report[backend.Archived]) error {
	return editEach(c, edit{ctx: ctx, lane: usual, reads: true}, names, report, itself, func(d *draft, _ *string) (a backend.Archived, _ freshness) {
		if r := d.Result; r != nil {
			a.Result, a.Found, a.Left = bytes.Clone(r.Value), true, r.Expires.add(c.config.Skew).sub(d.now.earliest)
		}
		return a, latest
	})
}

func (c *conn) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return c.ReadResults(ctx, names, func(i int, a backend.Archived, err error) { report(i, a.Recalled, err) })
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	return batch.Recall(ctx, c, name)
}
