package zookeeper

import (
	"context"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
)

// Results are persistent znodes, since those with a TTL need a server setting.

func (c *conn) resultPath(escaped string) string {
	return c.root + "/" + layout.Results + "/" + escaped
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
	const margin = 250 * time.Millisecond // for the request's way, and for clocks that drift
	start, escaped, bucket := time.Now(), layout.Plain.Escape(cl.Name), ""
	for replace, listed := false, false; ; {
		// keep counts from the write that succeeds, however long the earlier ones took.
		expires := c.clock.latest().Add(keep + margin)
		if bucket < layout.Bucket(expires, keep) {
			// The bucket may have to be made first, so the slower the link, the later it is.
			bucket, listed = layout.Bucket(expires.Add(2*time.Since(start)), keep), false
			c.expirer.Within(layout.Due(bucket, c.clock.earliest()))
		}
		entry, data := c.root+"/"+layout.Expiries+"/"+bucket, layout.Result(result, expires)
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
	if c.clock.known() {
		c.expirer.Start()
	}
	// The Recall that decides comes after an acquire. If that used this session, its
	// server has every earlier result. Otherwise the server may follow a deposed leader.
	catchUp := c.sync
	if c.pool.size() > 1 {
		catchUp = c.passLeader
	}
	if err := catchUp(ctx); err != nil {
		return nil, false, err
	}
	n, err := c.get(ctx, c.resultPath(layout.Plain.Escape(name)))
	if n.stat == nil {
		if err == nil && c.hidesOthers.Load() {
			// If the results are another account's, the work could not be recorded.
			_, err = c.get(ctx, c.root+"/"+layout.Results)
		}
		return nil, false, c.explainDenial(err)
	}
	return layout.Unexpired(n.data, c.clock.earliest())
}

func (c *conn) expire(ctx context.Context) time.Duration {
	top := c.root + "/" + layout.Expiries
	return layout.Sweep(ctx, c.clock.earliest,
		func(ctx context.Context) ([]string, error) { return c.children(ctx, top) },
		func(ctx context.Context, bucket string) error { return c.emptyBucket(ctx, top+"/"+bucket) })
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
