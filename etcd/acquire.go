package etcd

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
	"github.com/anylock/anylock/internal/sessions"
)

func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	if !slices.ContainsFunc(claims, func(cl backend.Claim) bool { return cl.Limit == 1 }) {
		return c.pool.Acquire(ctx, claims, report, c.enqueueSharers)
	}
	return c.pool.Acquire(ctx, claims, report, c.enqueue)
}

// enqueue takes claims with different names.
func (c *conn) enqueue(ctx context.Context, session string, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	ops := make([]clientv3.Op, len(claims))
	for i := range claims {
		ops[i] = c.enqueueOp(session, &claims[i])
	}
	return c.put(ctx, claims, ops, report, func(i int, o outcome) {
		var s backend.Standing
		switch cl := &claims[i]; {
		case cl.Behind:
			s = unread(o)
		case o.txn.Succeeded:
			s = backend.Standing{State: backend.Granted, Seq: o.revision}
			s.NoResult = cl.SeeksResult && o.txn.Responses[1].GetResponseRange().Count == 0
		case len(o.txn.Responses) > 0:
			s = c.standing(cl, parseQueue(c.dir(cl.Name), o.txn.Responses[1].GetResponseRange().Kvs, o.revision))
		}
		report(i, c.queued(&claims[i], s), nil)
	})
}

func (c *conn) enqueueOp(session string, cl *backend.Claim) clientv3.Op {
	dir, key := c.dir(cl.Name), c.key(cl)
	put := []clientv3.Op{putClaim(key, session, cl)}
	if cl.Behind {
		return clientv3.OpTxn(createdAt(key, 0), put, nil)
	}
	var contended []clientv3.Op
	if !cl.NoWait || cl.Limit > 1 {
		contended = []clientv3.Op{clientv3.OpTxn(createdAt(key, 0), put, nil), clientv3.OpGet(dir, clientv3.WithPrefix())}
	}
	if cl.SeeksResult {
		put = append(put, clientv3.OpGet(c.resultKey(cl.Name), clientv3.WithCountOnly()))
	}
	empty := clientv3.Compare(clientv3.CreateRevision(dir).WithPrefix(), "=", 0)
	return clientv3.OpTxn([]clientv3.Cmp{empty}, put, contended)
}

func putClaim(key, session string, cl *backend.Claim) clientv3.Op {
	return clientv3.OpPut(key, string(layout.Entry(&cl.Details)), clientv3.WithLease(leaseID(session)))
}

// unread is the standing of a claim that was put without a look at its queue.
func unread(o outcome) backend.Standing {
	if !o.txn.Succeeded {
		return backend.Standing{}
	}
	return backend.Standing{State: backend.Waiting, Order: o.revision}
}

// put runs each claim's operation. It reports the errors, and for the others sets the claim's Ref
// and calls done.
func (c *conn) put(ctx context.Context, claims []backend.Claim, ops []clientv3.Op, report backend.Report[backend.Standing], done func(i int, o outcome)) error {
	outcomes := c.run(ctx, c.send, ops)
	if !slices.ContainsFunc(outcomes, func(o outcome) bool { return !matches(o.err, rpctypes.ErrLeaseNotFound) }) {
		return sessions.ErrGone
	}
	for i, o := range outcomes {
		switch {
		case matches(o.err, rpctypes.ErrPermissionDenied, rpctypes.ErrAuthFailed, rpctypes.ErrTooManyOps, rpctypes.ErrRequestTooLarge):
			// These errors prove that nothing was written. That of a full store does not, since etcd
			// applies the write that fills it and then reports the failure.
			report(i, backend.Standing{}, sessions.Unwritten(o.err))
		case o.err != nil:
			report(i, backend.Standing{}, sessionError(o.err))
		default:
			claims[i].Ref = strconv.FormatInt(o.revision, 10)
			done(i, o)
		}
	}
	return nil
}

// queued completes the first standing of a claim.
func (c *conn) queued(cl *backend.Claim, s backend.Standing) backend.Standing {
	if s.Ref = cl.Ref; s.State == backend.Waiting {
		c.waiting.Store(cl.ID, nil)
	}
	return s
}

// A crowd is a long queue in which all claims were granted at some revision. Later claims need only
// know how many of those are left, and not read them again.
type crowd struct {
	revision int64
	limit    int // the smallest among them
}

// enqueueSharers takes claims that are not exclusive. Those on one name get the same revision, and
// the last of them reads the queue for all.
func (c *conn) enqueueSharers(ctx context.Context, session string, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	type reader struct {
		claim int
		known crowd
	}
	// A read must see every claim that ties with those that it decides, so none of them goes unread.
	for i := range claims {
		cl := &claims[i]
		cl.Behind = !slices.ContainsFunc(claims, func(other backend.Claim) bool { return other.Name == cl.Name && !other.Behind })
	}
	ops, readers := make([]clientv3.Op, len(claims)), map[string]reader{}
	for i := len(claims) - 1; i >= 0; i-- {
		cl := &claims[i]
		key := c.key(cl)
		then := []clientv3.Op{putClaim(key, session, cl)}
		if _, read := readers[cl.Name]; !read && !cl.Behind {
			known, _ := c.crowds.Get(cl.Name)
			readers[cl.Name] = reader{i, known}
			then = append(then, clientv3.OpGet(c.dir(cl.Name), clientv3.WithPrefix(), clientv3.WithMinCreateRev(known.revision+1)))
		}
		ops[i] = clientv3.OpTxn(createdAt(key, 0), then, nil)
	}
	var put []int
	queues := map[string]*snapshot{}
	err := c.put(ctx, claims, ops, report, func(i int, o outcome) {
		cl := &claims[i]
		if cl.Behind || !o.txn.Succeeded {
			report(i, c.queued(cl, unread(o)), nil)
			return
		}
		if put = append(put, i); readers[cl.Name].claim == i {
			queues[cl.Name] = c.afterCrowd(cl.Name, readers[cl.Name].known, o)
		}
	})
	unsure := batch.NewPart[backend.Claim](func(i int, s backend.Standing, err error) { report(i, c.queued(&claims[i], s), err) })
	for _, i := range put {
		q := queues[claims[i].Name]
		if q == nil {
			unsure.Add(i, claims[i])
		} else if s := c.standing(&claims[i], q); s.State == backend.Granted || s.State == backend.Waiting && q.whole() {
			report(i, c.queued(&claims[i], s), nil)
		} else {
			unsure.Add(i, claims[i])
		}
	}
	return cmp.Or(err, c.Check(ctx, unsure.Items, unsure.Report))
}

// afterCrowd makes a queue of a read that has left out a crowd's keys. Each of those that remain gets
// the crowd's smallest limit, so a grant is sure and a wait is not. A read's Count ignores its filters.
func (c *conn) afterCrowd(name string, known crowd, o outcome) *snapshot {
	read := o.txn.Responses[1].GetResponseRange()
	q := parseQueue(c.dir(name), read.Kvs, o.revision)
	unread := backend.Entry{Details: backend.Details{Limit: known.limit}}
	q.entries = append(slices.Repeat([]backend.Entry{unread}, int(read.Count)-len(read.Kvs)), q.entries...)
	holders, now := backend.Grant(q.entries), crowd{o.revision, backend.Unlimited}
	for i := range q.entries {
		now.limit = min(now.limit, q.entries[i].Limit)
	}
	c.crowds.Note(name, now, holders == len(q.entries) && holders >= queue.Long)
	return q
}
