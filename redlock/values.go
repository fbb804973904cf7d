package redlock

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/redisq"
)

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	return c.write(ctx, cl, c.keys.SetValue)
}

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	stored := append(fmt.Appendf(nil, "%d ", cl.Seq), result...)
	return c.write(ctx, cl, func(cl *backend.Claim) *redisq.Call { return c.keys.Remember(cl, stored, keep) })
}

// write first confirms the grant with a renewal. No one server can do that: it may have
// numbered the grant in its own way, or still vote for a claim that has lost its majority.
func (c *conn) write(ctx context.Context, cl backend.Claim, build func(*backend.Claim) *redisq.Call) (bool, error) {
	var renewal backend.Renewal
	var failure error
	err := c.Renew(ctx, []backend.Claim{cl}, func(_ int, r backend.Renewal, err error) { renewal, failure = r, err })
	if !renewal.Alive {
		return false, cmp.Or(err, failure)
	}
	cl.Seq = 0 // which matches any number
	r := c.broadcast(c.guard(build(&cl)))
	if err := r.await(ctx, settled(r, 1, votes)); err != nil {
		return false, err
	}
	return r.isMajority(count(r, 0).votes)
}

// Recall gives the latest holder's result. An earlier one that had lost its majority may
// still have written to the other servers.
func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	type record struct {
		result []byte
		found  bool
	}
	calls := []*redisq.Call{c.keys.Recall(name)}
	r := ask(ctx, c, func(n *node) (rec record, err error) {
		got := n.Run(ctx, calls, 0)[0]
		if got.Err == nil {
			rec.result, rec.found = got.Reply.Result()
		}
		return rec, got.Err
	})
	if err := r.await(ctx, nil); err != nil {
		return nil, false, err
	}
	var latest record
	var highest int64
	for _, a := range r.answers {
		digits, result, _ := bytes.Cut(a.value.result, []byte(" "))
		seq, err := strconv.ParseInt(string(digits), 10, 64)
		if a.value.found && err != nil {
			return nil, false, fmt.Errorf("%w: server %d has a result that cannot be read", backend.ErrInvalid, a.node+1)
		}
		if seq > highest {
			latest, highest = record{result, true}, seq
		}
	}
	return latest.result, latest.found, nil
}
