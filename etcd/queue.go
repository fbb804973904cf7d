package etcd

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
)

func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return c.pool.Acquire(ctx, claims, report, c.enqueue)
}

func (c *conn) enqueue(ctx context.Context, session string, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	ops := make([]clientv3.Op, len(claims))
	for i := range claims {
		cl := &claims[i]
		dir, key := c.dir(cl.Name), c.key(cl)
		put := []clientv3.Op{clientv3.OpPut(key, string(layout.Entry(&cl.Details)), clientv3.WithLease(leaseID(session)))}
		var contended []clientv3.Op
		if !cl.NoWait || cl.Limit > 1 {
			contended = []clientv3.Op{clientv3.OpTxn(madeAt(key, 0), put, nil), clientv3.OpGet(dir, clientv3.WithPrefix())}
		}
		empty := clientv3.Compare(clientv3.CreateRevision(dir).WithPrefix(), "=", 0)
		ops[i] = clientv3.OpTxn([]clientv3.Cmp{empty}, put, contended)
	}
	outcomes, revision, err := c.nested(ctx, ops)
	if err != nil {
		return sessionError(err)
	}
	for i, r := range outcomes {
		var s backend.Standing
		if r.Succeeded {
			s = backend.Standing{State: backend.Granted, Seq: revision}
		} else if len(r.Responses) > 0 {
			s = c.standing(&claims[i], r.Responses[1].GetResponseRange().Kvs, revision)
		}
		s.Ref = strconv.FormatInt(revision, 10)
		report(i, s, nil)
	}
	return nil
}

// revisionOf returns the create revision of a claim's key, which is its Ref.
func revisionOf(cl *backend.Claim) int64 {
	revision, _ := strconv.ParseInt(cl.Ref, 10, 64)
	return revision
}

// madeAt is the condition that a key has a create revision, or with 0 is missing.
func madeAt(key string, revision int64) []clientv3.Cmp {
	return []clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(key), "=", revision)}
}

// queues reads the keys of names, and gives each name's to use.
func (c *conn) queues(ctx context.Context, n int, name func(i int) string, use func(i int, kvs []*mvccpb.KeyValue, revision int64)) error {
	ops := make([]clientv3.Op, n)
	for i := range ops {
		ops[i] = clientv3.OpGet(c.dir(name(i)), clientv3.WithPrefix())
	}
	resp, err := c.txn(ctx, nil, ops...)
	if err != nil {
		return err
	}
	for i, r := range resp.Responses {
		use(i, r.GetResponseRange().Kvs, resp.Header.Revision)
	}
	return nil
}

// entries returns a queue, and each entry's key. It sorts kvs.
func entries(dir string, kvs []*mvccpb.KeyValue) (all []backend.Entry, keys []string) {
	slices.SortFunc(kvs, func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.CreateRevision, b.CreateRevision) })
	for _, kv := range kvs {
		key := string(kv.Key)
		all, keys = append(all, backend.Entry{Details: layout.ParseEntry(key[len(dir):], kv.Value), Seq: kv.CreateRevision}), append(keys, key)
	}
	backend.Grant(all)
	return all, keys
}

func (c *conn) standing(cl *backend.Claim, kvs []*mvccpb.KeyValue, revision int64) backend.Standing {
	dir := c.dir(cl.Name)
	all, keys := entries(dir, kvs)
	at := queue.Index(all, cl.ID)
	s := queue.Standing(all, at)
	if s.State == backend.Waiting {
		for i := range all {
			all[i].Details = backend.Details{ID: keys[i], Limit: all[i].Limit}
		}
		s.Wait = func(ctx context.Context) (int64, error) { return c.wait(ctx, dir, all[:at+1], revision) }
	}
	return s
}

func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return c.queues(ctx, len(claims), func(i int) string { return claims[i].Name },
		func(i int, kvs []*mvccpb.KeyValue, revision int64) {
			report(i, c.standing(&claims[i], kvs, revision), nil)
		})
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	return c.queues(ctx, len(names), func(i int) string { return names[i] },
		func(i int, kvs []*mvccpb.KeyValue, _ int64) {
			all, _ := entries(c.dir(names[i]), kvs)
			report(i, all, nil)
		})
}

func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return c.pool.Renew(ctx, claims, report)
}

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return c.pool.Release(ctx, claims, report)
}

func (c *conn) Remove(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	keys, revisions := make([]string, len(claims)), make([]int64, len(claims))
	var unknown []int
	for i := range claims {
		if keys[i], revisions[i] = c.key(&claims[i]), revisionOf(&claims[i]); claims[i].Ref == "" {
			unknown, revisions[i] = append(unknown, i), -1
		}
	}
	if len(unknown) > 0 {
		if err := c.queues(ctx, len(unknown), func(j int) string { return claims[unknown[j]].Name }, func(j int, kvs []*mvccpb.KeyValue, _ int64) {
			i := unknown[j]
			all, found := entries(c.dir(claims[i].Name), kvs)
			if at := queue.Index(all, claims[i].ID); at >= 0 {
				keys[i], revisions[i] = found[at], all[at].Seq
			}
		}); err != nil {
			return err
		}
	}
	ops := make([]clientv3.Op, len(claims))
	for i, key := range keys {
		ops[i] = clientv3.OpTxn(madeAt(key, revisions[i]), []clientv3.Op{clientv3.OpDelete(key)}, nil)
	}
	outcomes, _, err := c.nested(ctx, ops)
	for i, r := range outcomes {
		report(i, r.Succeeded, nil)
	}
	return err
}
