package file

import (
	"context"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/queue"
)

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	defer c.sweeper.Within(keep + time.Second)
	return one(ctx, c, cl.Name, func(t *queue.Table, now time.Time) bool {
		return t.Remember(cl.Name, cl.ID, cl.Seq, queue.Result{Value: result, Expires: now.Add(keep)}, now)
	})
}

func (c *conn) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	for i := range memos {
		defer c.sweeper.Within(memos[i].Keep + time.Second)
	}
	return request[backend.Remembered]{names: queue.Names(batch.Claims(memos)),
		edit: func(i int, t *queue.Table, now time.Time) backend.Remembered { return t.Record(&memos[i], now) },
	}.run(ctx, c, report)
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	return batch.Recall(ctx, c, name)
}

func (c *conn) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return request[backend.Recalled]{names: names,
		edit: func(i int, t *queue.Table, now time.Time) backend.Recalled { return t.Recall(names[i], now) },
	}.run(ctx, c, report)
}

func (c *conn) ResultNames(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return c.page(ctx, prefix, cursor, func(state queue.State) bool { return !state.Result.Expires.IsZero() })
}

func (c *conn) ReadResults(ctx context.Context, names []string, report backend.Report[backend.Archived]) error {
	return request[backend.Archived]{names: names,
		edit: func(i int, t *queue.Table, now time.Time) backend.Archived { return t.ReadResult(names[i], now) },
	}.run(ctx, c, report)
}

func (c *conn) Forget(ctx context.Context, cl backend.Claim) (bool, error) {
	return one(ctx, c, cl.Name, func(t *queue.Table, now time.Time) bool { return t.Forget(cl.Name, cl.ID, cl.Seq, now) })
}
