package etcd

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
	"github.com/anylock/anylock/internal/sessions"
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
			contended = []clientv3.Op{clientv3.OpTxn(createdAt(key, 0), put, nil), clientv3.OpGet(dir, clientv3.WithPrefix())}
		}
		empty := clientv3.Compare(clientv3.CreateRevision(dir).WithPrefix(), "=", 0)
		ops[i] = clientv3.OpTxn([]clientv3.Cmp{empty}, put, contended)
	}
	outcomes := c.run(ctx, c.send, ops)
	if !slices.ContainsFunc(outcomes, func(o outcome) bool { return !matches(o.err, rpctypes.ErrLeaseNotFound) }) {
		return sessions.ErrGone
	}
	for i, o := range outcomes {
		var s backend.Standing
		switch {
		case matches(o.err, rpctypes.ErrPermissionDenied, rpctypes.ErrAuthFailed, rpctypes.ErrTooManyOps, rpctypes.ErrRequestTooLarge):
			// These errors prove that nothing was written. That of a full store does not, since etcd
			// applies the write that fills it and then reports the failure.
			report(i, s, sessions.Unwritten(o.err))
			continue
		case o.err != nil:
			report(i, s, sessionError(o.err))
			continue
		case o.txn.Succeeded:
			s = backend.Standing{State: backend.Granted, Seq: o.revision}
		case len(o.txn.Responses) > 0:
			s = c.standing(&claims[i], o.txn.Responses[1].GetResponseRange().Kvs, o.revision)
		}
		if s.State == backend.Waiting {
			c.waiting.Store(claims[i].ID, nil)
		}
		s.Ref = strconv.FormatInt(o.revision, 10)
		report(i, s, nil)
	}
	return nil
}

// revisionOf returns the create revision of a claim's key, which is its Ref.
func revisionOf(cl *backend.Claim) int64 {
	revision, _ := strconv.ParseInt(cl.Ref, 10, 64)
	return revision
}

// createdAt is the condition that a key has a create revision, or with 0 is missing.
func createdAt(key string, revision int64) []clientv3.Cmp {
	return []clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(key), "=", revision)}
}

// queues reads the keys of names.
func (c *conn) queues(ctx context.Context, names []string) []outcome {
	ops := make([]clientv3.Op, len(names))
	for i, name := range names {
		ops[i] = clientv3.OpGet(c.dir(name), clientv3.WithPrefix())
	}
	return c.run(ctx, c.send, ops)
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
	switch id := cl.ID; s.State {
	case backend.Granted:
		c.waiting.Delete(id)
	case backend.Waiting:
		for i := range all {
			all[i].Details = backend.Details{ID: keys[i], Limit: all[i].Limit}
		}
		s.Wait = func(ctx context.Context) (int64, error) {
			seq, err := c.wait(ctx, dir, all[:at+1], revision)
			if seq > 0 {
				c.waiting.Delete(id)
			}
			return seq, err
		}
	}
	return s
}

func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	for i, o := range c.queues(ctx, queue.Names(claims)) {
		report(i, c.standing(&claims[i], o.read.GetKvs(), o.revision), o.err)
	}
	return nil
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	for i, o := range c.queues(ctx, names) {
		all, _ := entries(c.dir(names[i]), o.read.GetKvs())
		report(i, all, o.err)
	}
	return nil
}

func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return c.pool.Renew(ctx, claims, func(i int, r backend.Renewal, err error) {
		r.Alive = r.Alive && (claims[i].Seq == 0 || c.wasGranted(&claims[i]))
		report(i, r, err)
	})
}

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return c.pool.Release(ctx, claims, func(i int, found bool, err error) {
		if err == nil {
			c.waiting.Delete(claims[i].ID)
		}
		report(i, found, err)
	})
}

// deleteIfCreatedAt deletes a claim's key, unless a later claim has that key by now.
func deleteIfCreatedAt(key string, revision int64) clientv3.Op {
	return clientv3.OpTxn(createdAt(key, revision), []clientv3.Op{clientv3.OpDelete(key)}, nil)
}

func (c *conn) Remove(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	known, unknown := batch.NewPart[backend.Claim](report), batch.NewPart[backend.Claim](report)
	for i := range claims {
		if claims[i].Ref == "" {
			unknown.Add(i, claims[i])
		} else {
			known.Add(i, claims[i])
		}
	}
	c.removeByRef(ctx, known.Items, known.Report)
	c.removeByID(ctx, unknown.Items, unknown.Report)
	return nil
}

func (c *conn) removeByRef(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) {
	deletes := make([]clientv3.Op, len(claims))
	for i := range claims {
		deletes[i] = deleteIfCreatedAt(c.key(&claims[i]), revisionOf(&claims[i]))
	}
	var refused errgroup.Group
	refused.SetLimit(maxParts)
	for i, o := range c.run(ctx, c.send, deletes) {
		if !isFull(o.err) {
			report(i, o.txn.GetSucceeded(), o.err)
			continue
		}
		refused.Go(func() error {
			found, err := c.deletePlainly(ctx, &claims[i])
			report(i, found, err)
			return nil
		})
	}
	_ = refused.Wait() // The errors have been reported.
}

// removeByID does not fall back on deletePlainly when the store is full. The claim may be
// another client's, which may give its key to a new claim at any time.
func (c *conn) removeByID(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) {
	deletes := batch.NewPart[clientv3.Op](report)
	for i, o := range c.queues(ctx, queue.Names(claims)) {
		all, keys := entries(c.dir(claims[i].Name), o.read.GetKvs())
		if at := queue.Index(all, claims[i].ID); at >= 0 {
			deletes.Add(i, deleteIfCreatedAt(keys[at], all[at].Seq))
		} else {
			report(i, false, o.err)
		}
	}
	for i, o := range c.run(ctx, c.send, deletes.Items) {
		deletes.Report(i, o.txn.GetSucceeded(), o.err)
	}
}
