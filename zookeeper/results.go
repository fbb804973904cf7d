package zookeeper

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/layout"
)

// Results are persistent znodes, since those with a TTL need a server setting.

func (c *conn) resultPath(escaped string) string {
	return c.root + "/" + layout.Results + "/" + escaped
}

// margin is added to keep for a request's way, and for clocks that drift.
const margin = 250 * time.Millisecond

func (c *conn) bucketPath(bucket string) string { return c.root + "/" + layout.Expiries + "/" + bucket }

// RememberAll tries the usual case in one transaction: each claim holds, has no earlier result, and
// goes in a bucket that exists. Otherwise it stores the results one by one, and releases nothing.
func (c *conn) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	acl, err := c.rights(ctx)
	if err != nil {
		return err
	}
	for i := range memos {
		defer c.expirer.Within(layout.SweepAfter(memos[i].Keep))
	}
	holderOf := func(m *backend.Memo) *session { return c.pool.holderOf(&m.Claim) }
	return inParts(memos, holderOf, 3*c.maxOperationBytes()+maxRecordBytes+2*aclBytes(acl), report,
		func(s *session, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
			if s != nil {
				_, failed, err := s.multi(ctx, c.rememberOps(memos, acl)...)
				for i := 0; err == nil && i < len(memos); i++ {
					c.pool.forget(memos[i].ID)
					c.noteRelease(c.dir(memos[i].Name))
					report(i, backend.Remembered{Held: true, Released: true}, nil)
				}
				if failed < 0 {
					return err
				}
			}
			return each(len(memos), func(i int) error {
				held, err := c.Remember(ctx, memos[i].Claim, memos[i].Result, memos[i].Keep)
				report(i, backend.Remembered{Held: held}, err)
				return nil
			})
		})
}

func (c *conn) rememberOps(memos []backend.Memo, acl []zk.ACL) (ops []any) {
	for i := range memos {
		m := &memos[i]
		escaped, expires := layout.Plain.Escape(m.Name), c.clock.latest().Add(m.Keep+margin)
		bucket := layout.Bucket(expires, m.Keep)
		ops = append(ops, &zk.DeleteRequest{Path: c.path(&m.Claim), Version: -1},
			&zk.CreateRequest{Path: c.resultPath(escaped), Data: layout.Result(m.Result, expires), Acl: acl},
			&zk.CreateRequest{Path: c.bucketPath(bucket) + "/" + escaped, Acl: acl})
	}
	return ops
}

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	s := c.pool.holderOf(&cl)
	if s == nil {
		return false, nil
	}
	acl, err := c.rights(ctx)
	if err != nil {
		return false, err
	}
	defer c.expirer.Within(layout.SweepAfter(keep))
	start, escaped, bucket := time.Now(), layout.Plain.Escape(cl.Name), ""
	for replace, listed := false, false; ; {
		// keep counts from the write that succeeds, however long the earlier ones took.
		expires := c.clock.latest().Add(keep + margin)
		if bucket < layout.Bucket(expires, keep) {
			// The bucket may have to be made first, so the slower the link, the later it is.
			bucket, listed = layout.Bucket(expires.Add(2*time.Since(start)), keep), false
		}
		entry, data := c.bucketPath(bucket), layout.Result(result, expires)
		ops := []any{exists(c.path(&cl)), &zk.CreateRequest{Path: c.resultPath(escaped), Data: data, Acl: acl}}
		if replace {
			ops[1] = &zk.SetDataRequest{Path: c.resultPath(escaped), Data: data, Version: -1}
		}
		if !listed {
			ops = append(ops, &zk.CreateRequest{Path: entry + "/" + escaped, Acl: acl})
		}
		_, failed, err := s.multi(ctx, ops...)
		missing, there := errors.Is(err, zk.ErrNoNode), errors.Is(err, zk.ErrNodeExists)
		switch {
		case failed <= 0 || !missing && !there:
			return err == nil, c.explainDenial(ignore(err, zk.ErrNoNode))
		case failed == 1 && (there || replace):
			replace, err = !replace, nil
		case failed == 1:
			err = c.makePath(ctx, c.root+"/"+layout.Results, acl)
		case there:
			listed, err = true, nil
		default:
			err = c.makePath(ctx, entry, acl)
		}
		if err != nil {
			return false, err
		}
	}
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	return batch.Recall(ctx, c, name)
}

func (c *conn) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return c.ReadResults(ctx, names, func(i int, a backend.Archived, err error) { report(i, a.Recalled, err) })
}

// ReadResults reads right behind a sync, since a server that lags may have a result that has been forgotten.
// That also lets it see every earlier result, if the acquire before it used this session. Otherwise the
// server may follow a deposed leader, so a miss is read again.
func (c *conn) ReadResults(ctx context.Context, names []string, report backend.Report[backend.Archived]) error {
	synced := c.syncAhead(ctx)
	passed := sync.OnceValue(func() error { return c.passLeader(ctx) })
	return each(len(names), func(i int) error {
		r, err := c.readResult(ctx, c.session, names[i])
		if err = cmp.Or(synced(), err); err == nil && !r.Found && c.pool.size() > 1 {
			if err = passed(); err == nil {
				r, err = c.readResult(ctx, c.session, names[i])
			}
		}
		report(i, r, err)
		return nil
	})
}

func (c *conn) ResultNames(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	if err := c.sync(ctx); err != nil {
		return nil, "", err
	}
	names, next, err := layout.ResultNames(ctx, prefix, cursor, c.buckets,
		func(ctx context.Context, bucket string) ([]string, error) {
			return c.children(ctx, c.bucketPath(bucket))
		})
	return names, next, c.explainDenial(err)
}

// Forget leaves the result's entry in its bucket, for the sweep.
func (c *conn) Forget(ctx context.Context, cl backend.Claim) (bool, error) {
	s := c.pool.holderOf(&cl)
	if s == nil {
		return false, nil
	}
	_, failed, err := s.multi(ctx, exists(c.path(&cl)), &zk.DeleteRequest{Path: c.resultPath(layout.Plain.Escape(cl.Name)), Version: -1})
	err = c.explainDenial(ignore(err, zk.ErrNoNode))
	return err == nil && failed != 0, err
}

func (c *conn) readResult(ctx context.Context, s *session, name string) (r backend.Archived, err error) {
	if c.clock.known() {
		c.expirer.Start()
	}
	n, err := s.get(ctx, c.resultPath(layout.Plain.Escape(name)))
	if n.stat == nil {
		if err == nil && c.hidesOthers.Load() {
			// If the results are another account's, the work could not be recorded.
			_, err = s.get(ctx, c.root+"/"+layout.Results)
		}
		return r, c.explainDenial(err)
	}
	return layout.Unexpired(n.data, c.clock.earliest())
}

func (c *conn) buckets(ctx context.Context) ([]string, error) {
	return c.children(ctx, c.root+"/"+layout.Expiries)
}

func (c *conn) expire(ctx context.Context) time.Duration {
	return layout.Sweep(ctx, c.clock.earliest, c.buckets,
		func(ctx context.Context, bucket string) error { return c.emptyBucket(ctx, c.bucketPath(bucket)) })
}

// emptyBucket leaves a result that has been replaced, which has another entry.
func (c *conn) emptyBucket(ctx context.Context, bucket string) error {
	entries, err := c.children(ctx, bucket)
	if err == nil {
		err = each(len(entries), func(i int) error {
			n, err := c.get(ctx, c.resultPath(entries[i]))
			// Removing the entry in the same step keeps a slow sweeper from taking a
			// new result, whose version starts again, for the one that it read.
			ops := []any{&zk.DeleteRequest{Path: bucket + "/" + entries[i], Version: -1}}
			if layout.Expired(n.data, c.clock.earliest()) {
				ops = append(ops, &zk.DeleteRequest{Path: c.resultPath(entries[i]), Version: n.stat.Version})
			}
			if err == nil {
				_, _, err = c.multi(ctx, ops...)
			}
			return ignore(err, zk.ErrNoNode)
		})
	}
	if err != nil {
		return err
	}
	return ignore(c.delete(ctx, bucket, -1), zk.ErrNoNode)
}
