package redlock

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/redisq"
)

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	return batch.One(ctx, func(ctx context.Context, memos []backend.Memo, report backend.Report[bool]) error {
		return c.write(ctx, memos, report, func(memos []backend.Memo) *redisq.Call { return c.keys.SetValue(&memos[0].Claim) })
	}, backend.Memo{Claim: cl})
}

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	r, err := batch.One(ctx, c.RememberAll, backend.Memo{Claim: cl, Result: result, Keep: keep})
	return r.Held, err
}

// RememberAll releases nothing. A write that reaches too few servers must be repeated, and the claim
// then needs all its votes.
func (c *conn) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	numbered := make([]backend.Memo, len(memos))
	for i, m := range memos {
		m.Result = append(fmt.Appendf(nil, "%d ", m.Seq), m.Result...)
		numbered[i] = m
	}
	return c.write(ctx, numbered, func(i int, held bool, err error) { report(i, backend.Remembered{Held: held}, err) },
		func(memos []backend.Memo) *redisq.Call { return c.keys.Remember(memos, false) })
}

// write first confirms the grants with a renewal. No one server can do that: it may have
// numbered a grant in its own way, or still vote for a claim that has lost its majority.
func (c *conn) write(ctx context.Context, memos []backend.Memo, report backend.Report[bool], build func([]backend.Memo) *redisq.Call) error {
	held := batch.NewPart[backend.Memo](report)
	err := c.Renew(ctx, batch.Claims(memos), func(i int, r backend.Renewal, err error) {
		if m := memos[i]; r.Alive {
			m.Seq = 0 // which matches any number
			held.Add(i, m)
		} else {
			report(i, false, err)
		}
	})
	if len(held.Items) == 0 {
		return err
	}
	r := c.broadcast(c.guard(build(held.Items)))
	if err := r.await(ctx, settled(r, len(held.Items), votes)); err != nil {
		return err
	}
	for i := range held.Items {
		written, err := r.isMajority(count(r, i).votes)
		held.Report(i, written, err)
	}
	return nil
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	return batch.Recall(ctx, c, name)
}

func (c *conn) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return c.read(ctx, c.keys.Recall, names, func(i int, a backend.Archived, err error) { report(i, a.Recalled, err) })
}

func (c *conn) ReadResults(ctx context.Context, names []string, report backend.Report[backend.Archived]) error {
	return c.read(ctx, c.keys.ReadResults, names, report)
}

func (c *conn) read(ctx context.Context, build func([]string) *redisq.Call, names []string, report backend.Report[backend.Archived]) error {
	calls := []*redisq.Call{build(names)}
	r := ask(ctx, c, func(n *node) (redisq.Reply, error) {
		got := n.Run(ctx, calls, 0)[0]
		return got.Reply, got.Err
	})
	if err := r.await(ctx, nil); err != nil {
		return err
	}
	for i := range names {
		latest, err := latestResult(r, i)
		report(i, latest, err)
	}
	return nil
}

// latestResult gives the latest holder's. An earlier one that had lost its majority may
// still have written to the other servers.
func latestResult(r *round[redisq.Reply], item int) (latest backend.Archived, _ error) {
	var highest int64
	copies := 0
	for _, a := range r.answers {
		stored := a.value.Result(item)
		digits, result, _ := bytes.Cut(stored.Result, []byte(" "))
		seq, err := strconv.ParseInt(string(digits), 10, 64)
		if stored.Found && err != nil {
			return backend.Archived{}, fmt.Errorf("%w: server %d has a result that cannot be read", backend.ErrInvalid, a.node+1)
		}
		if seq > highest {
			latest, highest, copies = stored, seq, 0
			latest.Result = result
		}
		if seq == highest {
			copies++
		}
	}
	latest.Partial = latest.Found && copies < r.majority
	return latest, nil
}

func (c *conn) ResultNames(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return c.list(ctx, c.keys.Results(prefix), cursor)
}

// Forget needs every server, since a result that stays on one would be recalled. It asks them all
// first, so that a server which is down leaves the result whole.
func (c *conn) Forget(ctx context.Context, cl backend.Claim) (bool, error) {
	if err := c.broadcast(c.keys.Recall([]string{cl.Name})).awaitAll(ctx); err != nil {
		return false, err
	}
	if r, err := batch.One(ctx, c.Renew, cl); err != nil || !r.Alive {
		return false, err
	}
	return true, c.broadcast(c.keys.Forget(&cl, true)).awaitAll(ctx)
}
