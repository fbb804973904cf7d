package redis

import (
	"context"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/redisq"
)

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	r, err := c.one(ctx, cl.Name, c.replicas, c.keys.Remember([]backend.Memo{{Claim: cl, Result: result, Keep: keep}}, false))
	return err == nil && r.Place(0).Present(), err
}

// RememberAll keeps the claims if replicas must acknowledge the write, since it may have to be repeated.
func (c *conn) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	release := c.replicas == 0
	return run(ctx, c, memos, func(m *backend.Memo) string { return m.Name }, c.replicas,
		func(memos []backend.Memo) *redisq.Call { return c.keys.Remember(memos, release) }, report,
		func(_ *backend.Memo, r redisq.Reply, j int) backend.Remembered {
			held := r.Place(j).Present()
			return backend.Remembered{Held: held, Released: held && release}
		})
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	return batch.Recall(ctx, c, name)
}

func (c *conn) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return run(ctx, c, names, itself, 0, c.keys.Recall, report,
		func(_ *string, r redisq.Reply, j int) backend.Recalled { return r.Result(j).Recalled })
}

func (c *conn) ResultNames(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return c.list(ctx, c.keys.Results(prefix), cursor)
}

func (c *conn) ReadResults(ctx context.Context, names []string, report backend.Report[backend.Archived]) error {
	return run(ctx, c, names, itself, 0, c.keys.ReadResults, report,
		func(_ *string, r redisq.Reply, j int) backend.Archived { return r.Result(j) })
}

func (c *conn) Forget(ctx context.Context, cl backend.Claim) (bool, error) {
	r, err := c.one(ctx, cl.Name, c.replicas, c.keys.Forget(&cl, false))
	return err == nil && r.Place(0).Present(), err
}
