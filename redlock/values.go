package redlock

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/redisq"
)

// SetValue writes twice, so that Inspect finds the value on whichever servers answer it.
func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	r, err := c.write(ctx, c.keys.SetValue(&cl))
	if err == nil && count(r, 0).votes > 0 {
		r, err = c.write(ctx, c.keys.SetValue(anyGrant(cl)))
	}
	return written(r, err)
}

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	stored := append(fmt.Appendf(nil, "%d ", cl.Seq), result...)
	r, err := c.write(ctx, c.keys.Remember(&cl, stored, keep))
	if n := count(r, 0).votes; err == nil && n > 0 && n < r.majority {
		r, err = c.write(ctx, c.keys.Remember(anyGrant(cl), stored, keep))
	}
	return written(r, err)
}

// anyGrant lets a write succeed on the voters that have numbered a grant in their own way.
// It is for a claim whose Seq one server has confirmed, which is enough, as in Renew.
func anyGrant(cl backend.Claim) *backend.Claim {
	cl.Seq = 0
	return &cl
}

func (c *conn) write(ctx context.Context, call *redisq.Call) (*round[redisq.Reply], error) {
	r := c.broadcast(c.guard(call))
	return r, r.await(ctx, settled(r, 1, votes))
}

// written says whether a majority took a write.
func written(r *round[redisq.Reply], err error) (bool, error) {
	n := count(r, 0).votes
	if err == nil && n < r.majority && n+r.unknown() >= r.majority {
		err = errTooFew
	}
	return err == nil && n >= r.majority, err
}

// Recall gives the latest holder's result. An earlier one that had lost its majority may
// still have written to the other servers.
func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	type record struct {
		result []byte
		found  bool
	}
	calls := []*redisq.Call{c.keys.Recall(name)}
	r := ask(c, func(n *node) (rec record, err error) {
		got := n.reads.Run(ctx, n.Server, calls, 0)[0]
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
