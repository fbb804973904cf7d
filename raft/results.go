package raft

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	r, err := batch.One(ctx, c.RememberAll, backend.Memo{Claim: cl, Result: result, Keep: keep})
	return r.Held, err
}

// RememberAll releases nothing. That would take a new kind of log entry, which a node of an earlier
// release could not apply.
func (c *conn) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	items := make([]item, len(memos))
	for i := range memos {
		items[i] = c.item(&memos[i].Claim)
		items[i].Data, items[i].Keep = memos[i].Result, memos[i].Keep.Microseconds()
	}
	return sendItems(ctx, c, opRemember, items, report, func(_ item, a answer) backend.Remembered { return backend.Remembered{Held: a.OK} })
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	return batch.Recall(ctx, c, name)
}

func (c *conn) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return sendItems(ctx, c, opRecall, c.named(names), report, func(_ item, a answer) backend.Recalled {
		return backend.Recalled{Result: a.Result, Found: a.OK}
	})
}

func (c *conn) ResultNames(ctx context.Context, prefix, cursor string) (names []string, next string, err error) {
	var page, pages int64
	_, _ = fmt.Sscan(cursor, &page, &pages) // The first is empty.
	r, err := c.send(ctx, command{Op: opResultNames, Items: []item{{Key: c.prefix + prefix, Seq: page, Keep: pages}}})
	if err != nil {
		return nil, "", explainOldLeader(err)
	}
	if page+1 < r.Pages {
		next = fmt.Sprint(page+1, r.Pages)
	}
	return c.namesOf(r.Names), next, nil
}

func (c *conn) ReadResults(ctx context.Context, names []string, report backend.Report[backend.Archived]) error {
	return explainOldLeader(sendItems(ctx, c, opReadResult, c.named(names), report, func(_ item, a answer) backend.Archived {
		return backend.Archived{Recalled: backend.Recalled{Result: a.Result, Found: a.OK}, Left: a.Left}
	}))
}

func explainOldLeader(err error) error {
	if err != nil && strings.Contains(err.Error(), "is from a later release") {
		return fmt.Errorf("%w: %w: the leader cannot list results; upgrade the nodes", backend.ErrInvalid, errors.ErrUnsupported)
	}
	return err
}

// Forget stores a result that has long expired, which a node of any release can apply.
func (c *conn) Forget(ctx context.Context, cl backend.Claim) (bool, error) {
	return c.Remember(ctx, cl, nil, -backend.MaxKeep)
}
