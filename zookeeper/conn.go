package zookeeper

import (
	"context"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/background"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
)

// A conn need not notice when one of its sessions expires and is replaced. The server ends a
// session only after its timeout, and by then the client has given up the session's claims.
type conn struct {
	tree
	pool     *pool
	limits   limits
	listings queue.Listings
	clock    leaderClock
	expirer  background.Task
}

func connect(first *session) *conn {
	c := &conn{tree: tree{session: first, used: map[string]usage{}}, pool: newPool(first)}
	c.sweeper.Do = func(ctx context.Context) time.Duration { return c.sweep(ctx, idleTime) }
	c.expirer.Do = c.expire
	return c
}

func (*conn) Info() backend.Info {
	return backend.Info{Name: "zookeeper", Sessions: true, GroupsSharers: true}
}

func (c *conn) Ping(ctx context.Context) error {
	_, err := c.get(ctx, c.top())
	return err
}

// present runs an operation on each claim's znode, and reports which were there.
func (c *conn) present(ctx context.Context, s *session, claims []backend.Claim, op func(path string) any, report backend.Report[bool]) error {
	ops := make([]any, len(claims))
	for i := range claims {
		ops[i] = op(c.path(&claims[i]))
	}
	_, failed, err := s.multi(ctx, ops...)
	switch {
	case err == nil:
		for i := range claims {
			report(i, true, nil)
		}
		return nil
	case failed < 0:
		return err
	}
	// A transaction stops at its first failure and undoes the rest, so the other claims are sent
	// again. Those after the failure go in two halves, in case many of them are gone too.
	report(failed, false, ignore(err, zk.ErrNoNode))
	middle := (failed + 1 + len(claims)) / 2
	spans := [][2]int{{0, failed}, {failed + 1, middle}, {middle, len(claims)}}
	spans = slices.DeleteFunc(spans, func(span [2]int) bool { return span[0] == span[1] })
	return each(len(spans), func(j int) error {
		from, to := spans[j][0], spans[j][1]
		return c.present(ctx, s, claims[from:to], op, func(i int, found bool, err error) { report(from+i, found, err) })
	})
}

// Renew uses transactions, since only those pass through the leader, which is who
// ends sessions.
func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return inParts(claims, c.pool.renewerOf, c.maxOperationBytes(), report,
		func(s *session, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
			if s == nil { // they do not have the grants that they name
				for i := range claims {
					report(i, backend.Renewal{}, nil)
				}
				return nil
			}
			s.heartbeat.keepUp(s.ttl())
			return c.present(ctx, s, claims, exists, func(i int, found bool, err error) { report(i, backend.Renewal{Alive: found}, err) })
		})
}

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	forgetAndReport := func(i int, found bool, err error) {
		if err == nil {
			child, _ := parseRef(&claims[i])
			c.listings.Drop(claims[i].Name, queue.Listed{ID: claims[i].ID, Key: child})
			c.limits.forget(child)
			c.pool.forget(claims[i].ID)
		}
		report(i, found, err)
	}
	return inParts(claims, c.pool.sessionOf, c.maxOperationBytes(), forgetAndReport,
		func(s *session, claims []backend.Claim, report backend.Report[bool]) error {
			return c.remove(ctx, s, claims, report)
		})
}

// remove is Release for the claims of one session.
func (c *conn) remove(ctx context.Context, s *session, claims []backend.Claim, report backend.Report[bool]) error {
	known, unknown := batch.NewPart[backend.Claim](report), batch.NewPart[backend.Claim](report)
	for i := range claims {
		if claims[i].Ref == "" {
			unknown.Add(i, claims[i])
		} else {
			known.Add(i, claims[i])
		}
		defer c.noteRelease(c.dir(claims[i].Name))
	}
	if len(known.Items) > 0 {
		remove := func(path string) any { return &zk.DeleteRequest{Path: path, Version: -1} }
		if err := c.present(ctx, s, known.Items, remove, known.Report); err != nil {
			return err
		}
	}
	if len(unknown.Items) == 0 {
		return nil
	}
	// A create that timed out may still be under way, and would make its znode after the search
	// below. Once it has had its answer, or its connection has been replaced, the server has
	// either done it or never will.
	for s.unansweredCreates.Load() > 0 && ctx.Err() == nil {
		if err := s.sync(ctx); err != nil {
			return err
		}
	}
	if err := s.sync(ctx); err != nil {
		return err
	}
	return each(len(unknown.Items), func(i int) error {
		found, err := c.removeByID(ctx, s, &unknown.Items[i])
		unknown.Report(i, found, err)
		return nil
	})
}

func (c *conn) removeByID(ctx context.Context, s *session, cl *backend.Claim) (bool, error) {
	dir := c.dir(cl.Name)
	children, err := s.children(ctx, dir)
	for _, child := range children {
		if id, _ := parseChild(child); id == cl.ID {
			err := s.delete(ctx, dir+"/"+child, -1)
			return err == nil, ignore(err, zk.ErrNoNode)
		}
	}
	return false, err
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	s := c.pool.holderOf(&cl)
	if s == nil {
		return false, nil
	}
	_, _, err := s.multi(ctx, &zk.SetDataRequest{Path: c.path(&cl), Data: layout.Record(&cl.Details), Version: -1})
	return err == nil, ignore(err, zk.ErrNoNode)
}

func (c *conn) Close(ctx context.Context) error {
	c.tidyUp(ctx)
	c.pool.close(ctx, (*link).close)
	return nil
}

// Disconnect drops the connections without ending their sessions, which then time out.
func (c *conn) Disconnect(ctx context.Context) error {
	c.tidyUp(ctx)
	c.pool.close(ctx, (*link).disconnect)
	return nil
}

// tidyUp stops the housekeeping, and spends up to half of its time on removing the znodes of
// locks that have no claim.
func (c *conn) tidyUp(ctx context.Context) {
	c.expirer.Stop()
	c.sweeper.Stop()
	deadline, _ := ctx.Deadline()
	tidying, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
	defer cancel()
	c.sweep(tidying, 0)
}
