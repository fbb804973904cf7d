package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	defer c.sweeper.Within(keep + time.Second)
	changed, err := c.column(ctx, newRequest(finishing,
		with(upsertResult, [][]byte{[]byte(cl.Name)}, cl.ID, cl.Seq, keep.Microseconds(), result)))
	return len(changed) > 0, err
}

func (c *conn) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	for i := range memos {
		defer c.sweeper.Within(memos[i].Keep + time.Second)
	}
	claims := batch.Claims(memos)
	move := with(moveToResults, queuesOf(claims), ids(claims),
		each(memos, func(m *backend.Memo) int64 { return m.Seq }),
		each(memos, func(m *backend.Memo) int64 { return m.Keep.Microseconds() }),
		each(memos, func(m *backend.Memo) []byte { return m.Result }))
	return c.remove(ctx, claims, move, func(i int, held bool, err error) { report(i, backend.Remembered{Held: held, Released: held}, err) })
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	return batch.Recall(ctx, c, name)
}

func (c *conn) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return c.ReadResults(ctx, names, func(i int, a backend.Archived, err error) { report(i, a.Recalled, err) })
}

func (c *conn) ReadResults(ctx context.Context, names []string, report backend.Report[backend.Archived]) error {
	type row struct {
		Resource, Result []byte
		Left             int64 // in µs
	}
	rows, err := run(ctx, c, newRequest(ordinary, with(selectResults, resources(names))), pgx.RowToStructByPos[row])
	if err != nil {
		return err
	}
	found := map[string]backend.Archived{}
	for _, r := range rows {
		found[string(r.Resource)] = backend.Archived{Recalled: backend.Recalled{Result: r.Result, Found: true}, Left: time.Duration(r.Left) * time.Microsecond}
	}
	for i, name := range names {
		report(i, found[name], nil)
	}
	return nil
}

func (c *conn) ResultNames(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return c.names(ctx, selectResultNames, prefix, cursor)
}

// Forget stores a result that has long expired, which the sweeper then removes.
func (c *conn) Forget(ctx context.Context, cl backend.Claim) (bool, error) {
	return c.Remember(ctx, cl, nil, -backend.MaxKeep)
}
