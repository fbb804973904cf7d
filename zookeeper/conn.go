package zookeeper

import (
	"context"
	"errors"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/pace"
)

// A claim that has been valid without a break is on the client's current session:
// the server ends a session only after the client has given up its claims.
type conn struct {
	tree
	limits    limits
	watches   watches
	skew      atomic.Int64 // the leader's clock less ours, at least
	expirer   pace.Chore
	heartbeat heartbeat
}

func connect(s *session, root string) *conn {
	c := &conn{tree: tree{session: s, root: root, used: map[string]usage{}}}
	c.watches.byPath = map[string]context.Context{}
	c.sweeper.Do = func(ctx context.Context) time.Duration { return c.sweep(ctx, linger) }
	c.expirer.Do, c.heartbeat.Do = c.expire, c.beat
	return c
}

func (*conn) Info() backend.Info { return backend.Info{Name: "zookeeper", Sessions: true} }

func (*conn) Classify(err error) error {
	switch {
	case errors.Is(err, zk.ErrNoAuth), errors.Is(err, zk.ErrAuthFailed), errors.Is(err, zk.ErrInvalidACL):
		return backend.ErrDenied
	case errors.Is(err, zk.ErrInvalidPath), errors.Is(err, zk.ErrBadArguments), errors.Is(err, zk.ErrNoChildrenForEphemerals):
		return backend.ErrInvalid
	}
	return backend.ErrUnavailable
}

func (c *conn) Ping(ctx context.Context) error {
	_, err := c.get(ctx, c.top())
	return err
}

func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	acl, err := c.rights(ctx)
	if err != nil {
		return err
	}
	dirs, ops := make([]string, len(claims)), make([]any, 0, 2*len(claims))
	for i := range claims {
		dirs[i] = c.dir(claims[i].Name)
		ops = append(ops,
			&zk.CreateRequest{Path: dirs[i] + "/" + childPrefix(claims[i].ID), Data: layout.Record(&claims[i].Details), Acl: acl, Flags: zk.FlagEphemeralSequential},
			// A create gives no Stat. This one has the zxid and the number of claims.
			&zk.SetDataRequest{Path: dirs[i], Version: -1})
	}
	var results []zk.MultiResponse
	var failed int
	var sent time.Time
	for again := false; !again || errors.Is(err, zk.ErrNoNode); again = true {
		failed = 0
		if err = c.makeDirs(ctx, dirs, acl, again); err == nil {
			sent = time.Now()
			results, failed, err = c.multi(ctx, ops...)
		}
	}
	if err != nil && failed >= 0 && len(claims) > 1 && !errors.Is(c.Classify(err), backend.ErrUnavailable) {
		return each(len(claims), func(i int) error { // so that one lock's ACL fails no other
			if err := c.Acquire(ctx, claims[i:i+1], func(_ int, s backend.Standing, err error) { report(i, s, err) }); err != nil {
				report(i, backend.Standing{}, err)
			}
			return nil
		})
	}
	if err != nil {
		return err
	}
	c.skew.Store(int64(time.Until(time.UnixMilli(results[1].Stat.Mtime))))

	ttl := c.ttl()
	if ttl == 0 {
		return zk.ErrSessionExpired
	}
	if !c.heartbeat.keepUp(ttl) { // the leader may last have heard of a ping
		sent = sent.Add(-ttl / 4)
	}
	answer := func(i int, s backend.Standing, err error) {
		s.TTL, s.From = ttl, sent
		report(i, s, err)
	}
	var contended []int
	for i := range claims {
		cl, stat := &claims[i], results[2*i+1].Stat
		switch cl.Ref = refOf(path.Base(results[2*i].String), stat.Mzxid); {
		case stat.NumChildren == 1:
			answer(i, backend.Standing{State: backend.Granted, Seq: stat.Mzxid, Ref: cl.Ref}, nil)
		case cl.NoWait && cl.Limit == 1:
			answer(i, backend.Standing{State: backend.Waiting, Ref: cl.Ref}, nil)
		default:
			contended = append(contended, i)
		}
	}
	return each(len(contended), func(j int) error {
		s, err := c.standing(ctx, &claims[contended[j]])
		answer(contended[j], s, err)
		return nil
	})
}

// present runs an operation on each claim's znode, and reports which were there.
func (c *conn) present(ctx context.Context, claims []backend.Claim, op func(path string) any, report backend.Report[bool]) error {
	ops := make([]any, len(claims))
	for i := range claims {
		ops[i] = op(c.path(&claims[i]))
	}
	_, failed, err := c.multi(ctx, ops...)
	switch {
	case err == nil:
		for i := range claims {
			report(i, true, nil)
		}
		return nil
	case failed < 0:
		return err
	}
	// The server names only the first that fails, so halve the rest.
	report(failed, false, ignore(err, zk.ErrNoNode))
	middle := (failed + 1 + len(claims)) / 2
	spans := [][2]int{{0, failed}, {failed + 1, middle}, {middle, len(claims)}}
	spans = slices.DeleteFunc(spans, func(s [2]int) bool { return s[0] == s[1] })
	return each(len(spans), func(j int) error {
		from, to := spans[j][0], spans[j][1]
		return c.present(ctx, claims[from:to], op, func(i int, found bool, err error) { report(from+i, found, err) })
	})
}

func exists(path string) any { return &zk.CheckVersionRequest{Path: path, Version: -1} }

// Renew uses transactions, since only those pass through the leader, which is who
// ends sessions.
func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	c.heartbeat.keepUp(c.ttl())
	const size = 256 // with the longest names, under the server's limit of 1 MiB
	return each((len(claims)+size-1)/size, func(n int) error {
		return c.present(ctx, claims[n*size:min(n*size+size, len(claims))], exists, func(i int, found bool, err error) {
			report(n*size+i, backend.Renewal{Alive: found}, err)
		})
	})
}

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	var known []backend.Claim
	var positions, unknown []int
	for i := range claims {
		if claims[i].Ref == "" {
			unknown = append(unknown, i)
		} else {
			known, positions = append(known, claims[i]), append(positions, i)
		}
		defer c.noteRelease(c.dir(claims[i].Name))
	}
	if len(known) > 0 {
		remove := func(path string) any { return &zk.DeleteRequest{Path: path, Version: -1} }
		if err := c.present(ctx, known, remove, func(j int, found bool, err error) { report(positions[j], found, err) }); err != nil {
			return err
		}
	}
	if len(unknown) == 0 {
		return nil
	}
	// Once a create has had its answer, or its connection has been replaced, the
	// server has either done it or never will.
	for c.abandoned.Load() > 0 && ctx.Err() == nil {
		if err := c.sync(ctx); err != nil {
			return err
		}
	}
	if err := c.sync(ctx); err != nil {
		return err
	}
	return each(len(unknown), func(j int) error {
		found, err := c.removeByID(ctx, &claims[unknown[j]])
		report(unknown[j], found, err)
		return nil
	})
}

func (c *conn) removeByID(ctx context.Context, cl *backend.Claim) (bool, error) {
	dir := c.dir(cl.Name)
	children, err := c.children(ctx, dir)
	for _, child := range children {
		if id, _ := parseChild(child); id == cl.ID {
			err := c.delete(ctx, dir+"/"+child, -1)
			return err == nil, ignore(err, zk.ErrNoNode)
		}
	}
	return false, err
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	_, _, err := c.multi(ctx, &zk.SetDataRequest{Path: c.path(&cl), Data: layout.Record(&cl.Details), Version: -1})
	return err == nil, ignore(err, zk.ErrNoNode)
}

func (c *conn) Close(ctx context.Context) error {
	c.heartbeat.Stop()
	c.expirer.Stop()
	c.sweeper.Stop()
	deadline, _ := ctx.Deadline()
	tidying, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
	defer cancel()
	c.sweep(tidying, 0)
	c.close(ctx)
	return nil
}
