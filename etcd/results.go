package etcd

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/layout"
)

func (c *conn) resultKey(name string) string {
	return c.prefix + layout.Results + "/" + layout.Plain.Escape(name)
}

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	r, err := batch.One(ctx, func(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
		return c.remember(ctx, memos, false, report)
	}, backend.Memo{Claim: cl, Result: result, Keep: keep})
	return r.Held, err
}

func (c *conn) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	return c.remember(ctx, memos, true, report)
}

// A resultWrite is a memo on its way to the store.
type resultWrite struct {
	*backend.Memo
	position int   // in the batch
	storedAt int64 // the revision, once it has been stored
	lease    resultLease
}

func (c *conn) remember(ctx context.Context, memos []backend.Memo, release bool, report backend.Report[backend.Remembered]) (err error) {
	var writes []resultWrite
	for i := range memos {
		if c.wasGranted(&memos[i].Claim) {
			writes = append(writes, resultWrite{Memo: &memos[i], position: i})
		} else {
			report(i, backend.Remembered{}, nil)
		}
	}
	for len(writes) > 0 {
		start, ops := time.Now(), make([]clientv3.Op, len(writes))
		for i := range writes {
			if writes[i].lease, err = c.leaseFor(ctx, writes[i].Keep); err != nil {
				return err
			}
			ops[i] = c.writeOp(&writes[i], release)
		}
		var again []resultWrite
		for i, o := range c.run(ctx, c.send, ops) {
			w := writes[i]
			if errors.Is(o.err, rpctypes.ErrLeaseNotFound) {
				c.resultLeases.remove(w.lease.id)
			}
			if o.err != nil || !o.txn.Succeeded && w.storedAt == 0 {
				report(w.position, backend.Remembered{}, o.err)
				continue
			}
			if release {
				c.pool.Forget(&w.Claim)
			}
			// Keep counts from the end of the write. If that was slow, the lease may have less left,
			// and the result is written again on a longer one.
			c.resultLeases.lastWriteTime.Store(int64(time.Since(start)))
			if w.storedAt = o.revision; o.txn.Succeeded && time.Until(w.lease.expires) < w.Keep {
				again = append(again, w)
			} else {
				report(w.position, backend.Remembered{Held: true, Released: release}, nil)
			}
		}
		writes = again
	}
	return nil
}

func (c *conn) writeOp(w *resultWrite, release bool) clientv3.Op {
	resultKey := c.resultKey(w.Name)
	then := []clientv3.Op{clientv3.OpPut(resultKey, string(w.Result), clientv3.WithLease(w.lease.id))}
	if w.storedAt != 0 {
		notReplaced := clientv3.Compare(clientv3.ModRevision(resultKey), "<", w.storedAt+1)
		return clientv3.OpTxn([]clientv3.Cmp{notReplaced}, then, nil)
	}
	key := c.key(&w.Claim)
	if release {
		then = append(then, clientv3.OpDelete(key))
	}
	return clientv3.OpTxn(createdAt(key, w.Seq), then, nil)
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	return batch.Recall(ctx, c, name)
}

func (c *conn) getResults(ctx context.Context, names []string) []outcome {
	ops := make([]clientv3.Op, len(names))
	for i, name := range names {
		ops[i] = clientv3.OpGet(c.resultKey(name))
	}
	return c.run(ctx, c.send, ops)
}

func (c *conn) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	for i, o := range c.getResults(ctx, names) {
		if kvs := o.read.GetKvs(); len(kvs) > 0 {
			report(i, backend.Recalled{Result: kvs[0].Value, Found: true}, nil)
		} else {
			report(i, backend.Recalled{}, o.err)
		}
	}
	return nil
}

func (c *conn) ResultNames(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	keys, next, err := c.keysUnder(ctx, c.resultKey(""), prefix, cursor)
	return layout.Plain.UnescapeAll(keys), next, err
}

// ReadResults asks each lease for its time left, which the server rounds down to seconds.
func (c *conn) ReadResults(ctx context.Context, names []string, report backend.Report[backend.Archived]) error {
	outcomes := c.getResults(ctx, names)
	byLease := batch.Split(outcomes, report, func(o *outcome) clientv3.LeaseID {
		if kvs := o.read.GetKvs(); len(kvs) > 0 {
			return clientv3.LeaseID(kvs[0].Lease)
		}
		return clientv3.NoLease
	})
	batch.Run(byLease, maxParts, func(id clientv3.LeaseID, outcomes []outcome, report backend.Report[backend.Archived]) error {
		left := backend.MaxKeep // for a key that someone has taken off its lease
		if id != clientv3.NoLease {
			lease, err := c.client.TimeToLive(clientv3.WithRequireLeader(ctx), id)
			if err != nil {
				return err
			}
			left = time.Duration(min(max(lease.TTL+1, 0), int64(left/time.Second))) * time.Second
		}
		for i, o := range outcomes {
			if kvs := o.read.GetKvs(); len(kvs) > 0 {
				report(i, backend.Archived{Recalled: backend.Recalled{Result: kvs[0].Value, Found: true}, Left: left}, nil)
			} else {
				report(i, backend.Archived{}, o.err)
			}
		}
		return nil
	})
	return nil
}

func (c *conn) Forget(ctx context.Context, cl backend.Claim) (bool, error) {
	if !c.wasGranted(&cl) {
		return false, nil
	}
	resp, err := c.txn(ctx, createdAt(c.key(&cl), cl.Seq), clientv3.OpDelete(c.resultKey(cl.Name)))
	return err == nil && resp.Succeeded, err
}
