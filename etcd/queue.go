package etcd

import (
	"context"
	"slices"
	"strconv"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
)

// revisionOf returns the create revision of a claim's key, which is its Ref.
func revisionOf(cl *backend.Claim) int64 {
	revision, _ := strconv.ParseInt(cl.Ref, 10, 64)
	return revision
}

// createdAt is the condition that a key has a create revision, or with 0 is missing.
func createdAt(key string, revision int64) []clientv3.Cmp {
	return []clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(key), "=", revision)}
}

// A snapshot is a name's queue as it was at one revision.
type snapshot struct {
	entries  []backend.Entry
	keys     map[string]string // by ID
	revision int64
	err      error
}

// whole says whether each entry's key was read.
func (q *snapshot) whole() bool { return len(q.keys) == len(q.entries) }

func parseQueue(dir string, kvs []*mvccpb.KeyValue, revision int64) *snapshot {
	q := &snapshot{entries: make([]backend.Entry, len(kvs)), keys: make(map[string]string, len(kvs)), revision: revision}
	for i, kv := range kvs {
		key := string(kv.Key)
		e := backend.Entry{Details: layout.ParseEntry(key[len(dir):], kv.Value), Seq: kv.CreateRevision}
		if _, repeated := q.keys[e.ID]; repeated { // as in a key that someone has copied
			e.ID = key[len(dir):]
		}
		q.entries[i], q.keys[e.ID] = e, key
	}
	queue.Order(q.entries)
	return q
}

// queues reads each of the names once, however often it comes.
func (c *conn) queues(ctx context.Context, names []string, filters ...clientv3.OpOption) map[string]*snapshot {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	ops, found := make([]clientv3.Op, len(names)), make(map[string]*snapshot, len(names))
	for i, name := range names {
		ops[i] = clientv3.OpGet(c.dir(name), append(filters, clientv3.WithPrefix())...)
	}
	for i, o := range c.run(ctx, c.send, ops) {
		found[names[i]] = parseQueue(c.dir(names[i]), o.read.GetKvs(), o.revision)
		found[names[i]].err = o.err
	}
	return found
}

func (c *conn) standing(cl *backend.Claim, q *snapshot) backend.Standing {
	at := queue.Index(q.entries, cl.ID)
	s := queue.Standing(q.entries, at)
	switch id := cl.ID; s.State {
	case backend.Granted:
		c.waiting.Delete(id)
	case backend.Waiting:
		dir, revision, ahead := c.dir(cl.Name), q.revision, make([]backend.Entry, at+1)
		for i := range ahead {
			e := &q.entries[i]
			ahead[i] = backend.Entry{Details: backend.Details{ID: q.keys[e.ID], Limit: e.Limit}, Seq: e.Seq}
		}
		s.Wait = func(ctx context.Context) (int64, error) {
			seq, err := c.wait(ctx, dir, ahead, revision)
			if seq > 0 {
				c.waiting.Delete(id)
			}
			return seq, err
		}
	}
	return s
}

// Check leaves out the keys that are behind all of the claims.
func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	found := c.queues(ctx, queue.Names(claims), clientv3.WithMaxCreateRev(queue.Last(claims)))
	for i := range claims {
		q := found[claims[i].Name]
		report(i, c.standing(&claims[i], q), q.err)
	}
	return nil
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	found := c.queues(ctx, names)
	for i, name := range names {
		report(i, found[name].entries, found[name].err)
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
	found := c.queues(ctx, queue.Names(claims))
	for i := range claims {
		q := found[claims[i].Name]
		if at := queue.Index(q.entries, claims[i].ID); at >= 0 {
			deletes.Add(i, deleteIfCreatedAt(q.keys[claims[i].ID], q.entries[at].Seq))
		} else {
			report(i, false, q.err)
		}
	}
	for i, o := range c.run(ctx, c.send, deletes.Items) {
		deletes.Report(i, o.txn.GetSucceeded(), o.err)
	}
}
