package etcd

import (
	"context"
	"errors"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// maxParts is how many parts of one batch are in flight at once.
const maxParts = 8

// An outcome is the answer to one operation of a batch.
type outcome struct {
	read     *pb.RangeResponse // to a Get
	txn      *pb.TxnResponse   // to a Txn
	revision int64
	err      error
}

// A sender sends one request.
type sender func(context.Context, clientv3.Op) (clientv3.OpResponse, error)

// send is a sender. A member that has no leader refuses the request at once.
func (c *conn) send(ctx context.Context, op clientv3.Op) (clientv3.OpResponse, error) {
	return c.client.Do(clientv3.WithRequireLeader(ctx), op)
}

// sendHedged is a sender for requests that are safe to repeat.
func (c *conn) sendHedged(ctx context.Context, op clientv3.Op) (clientv3.OpResponse, error) {
	return hedged(ctx, c, func(ctx context.Context) (clientv3.OpResponse, error) { return c.send(ctx, op) })
}

// run makes independent operations, all Gets or all Txns, in as few transactions as the
// server accepts. It does not tell its limits, so they are learnt from its refusals.
func (c *conn) run(ctx context.Context, send sender, ops []clientv3.Op) []outcome {
	outcomes := make([]outcome, len(ops))
	c.runInParts(ctx, send, ops, outcomes, int(c.maxOps.Load()))
	return outcomes
}

func (c *conn) runInParts(ctx context.Context, send sender, ops []clientv3.Op, outcomes []outcome, size int) {
	if len(ops) == 0 {
		return
	}
	if len(ops) <= size {
		c.runTogether(ctx, send, ops, outcomes)
		return
	}
	var parts errgroup.Group
	parts.SetLimit(maxParts)
	for from := 0; from < len(ops); from += size {
		to := min(from+size, len(ops))
		parts.Go(func() error {
			c.runTogether(ctx, send, ops[from:to], outcomes[from:to])
			return nil
		})
	}
	_ = parts.Wait() // none fails
}

func (c *conn) runTogether(ctx context.Context, send sender, ops []clientv3.Op, outcomes []outcome) {
	if len(ops) == 1 { // The server does one operation faster outside a transaction.
		outcomes[0] = outcomeOf(send(ctx, ops[0]))
		return
	}
	all, half := outcomeOf(send(ctx, clientv3.OpTxn(nil, ops, nil))), (len(ops)+1)/2
	switch {
	case all.err == nil:
		for i, r := range all.txn.Responses {
			outcomes[i] = outcome{read: r.GetResponseRange(), txn: r.GetResponseTxn(), revision: all.revision}
		}
	case matches(all.err, rpctypes.ErrTooManyOps):
		c.maxOps.Store(min(c.maxOps.Load(), int64(half)))
		c.runInParts(ctx, send, ops, outcomes, half)
	case isOverGRPCLimit(all.err) && !ops[0].IsGet():
		// It may be the reply that was too large, so the writes are not repeated here. The
		// error is not wrapped, or it would say that a smaller request is of no use either.
		c.maxOps.Store(min(c.maxOps.Load(), int64(half)))
		copy(outcomes, slices.Repeat([]outcome{{err: errors.New(all.err.Error())}}, len(ops)))
	case isOverGRPCLimit(all.err), matches(all.err, rpctypes.ErrRequestTooLarge, rpctypes.ErrPermissionDenied): // One operation may be to blame.
		c.runInParts(ctx, send, ops, outcomes, half)
	case isFull(all.err) && ops[0].IsGet(): // etcd 3.4 then refuses even a transaction that only reads
		c.runInParts(ctx, send, ops, outcomes, 1)
	default:
		copy(outcomes, slices.Repeat([]outcome{all}, len(ops)))
	}
}

func outcomeOf(resp clientv3.OpResponse, err error) outcome {
	switch {
	case err != nil:
		return outcome{err: err}
	case resp.Get() != nil:
		return outcome{read: (*pb.RangeResponse)(resp.Get()), revision: resp.Get().Header.Revision}
	}
	return outcome{txn: (*pb.TxnResponse)(resp.Txn()), revision: resp.Txn().Header.Revision}
}

// isOverGRPCLimit is for a message that is well over etcd's own limit.
func isOverGRPCLimit(err error) bool {
	s, _ := status.FromError(err)
	return s.Code() == codes.ResourceExhausted && strings.Contains(s.Message(), "larger than max")
}
