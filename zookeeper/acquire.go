package zookeeper

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/layout"
)

// maxRecordBytes covers the longest owner and value, and the record's other fields.
const maxRecordBytes = backend.MaxOwner + backend.MaxValue + 148

func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	acl, err := c.rights(ctx)
	if err != nil {
		return err
	}
	// The claims of one transaction share a zxid, so their znodes are made in the order of their IDs.
	positions, sorted := make([]int, len(claims)), batch.NewPart[backend.Claim](report)
	for i := range positions {
		positions[i] = i
	}
	slices.SortFunc(positions, func(a, b int) int { return strings.Compare(claims[a].ID, claims[b].ID) })
	for _, i := range positions {
		sorted.Add(i, claims[i])
	}
	place := func(cl *backend.Claim) *session { return c.pool.place(cl.ID, c.pathLength(cl)) }
	return inParts(sorted.Items, place, 2*c.maxOperationBytes()+maxRecordBytes+aclBytes(acl), sorted.Report,
		func(s *session, claims []backend.Claim, report backend.Report[backend.Standing]) error {
			if s == nil {
				return errTooManyClaims
			}
			return c.enqueue(ctx, s, acl, claims, report)
		})
}

// enqueue makes the znodes of claims that have been placed on a session.
func (c *conn) enqueue(ctx context.Context, s *session, acl []zk.ACL, claims []backend.Claim, report backend.Report[backend.Standing]) (err error) {
	dirs, ops := make([]string, len(claims)), make([]any, 0, 2*len(claims))
	for i := range claims {
		dirs[i] = c.dir(claims[i].Name)
		ops = append(ops,
			&zk.CreateRequest{Path: dirs[i] + "/" + childPrefix(claims[i].ID), Data: layout.Record(&claims[i].Details), Acl: acl, Flags: zk.FlagEphemeralSequential},
			// A create returns no Stat, so the parent is touched as well. Its Stat gives the
			// transaction's zxid and the number of claims on the name.
			&zk.SetDataRequest{Path: dirs[i], Version: -1})
	}
	var results []zk.MultiResponse
	var failed int
	var sent time.Time
	for again := false; !again || errors.Is(err, zk.ErrNoNode); again = true {
		failed = 0
		if err = c.makeDirs(ctx, dirs, acl, again); err == nil {
			sent = time.Now()
			results, failed, err = s.multi(ctx, ops...)
		}
	}
	refused := err != nil && !errors.Is(c.Classify(err), backend.ErrUnavailable)
	if refused && failed >= 0 && len(claims) > 1 {
		return each(len(claims), func(i int) error { // so that one lock's ACL fails no other
			if err := c.enqueue(ctx, s, acl, claims[i:i+1], func(_ int, s backend.Standing, err error) { report(i, s, err) }); err != nil {
				report(i, backend.Standing{}, err)
			}
			return nil
		})
	}
	if err != nil {
		if refused || failed >= 0 { // The server has answered, so nothing was created or will be.
			for i := range claims {
				c.pool.forget(claims[i].ID)
			}
		}
		return c.explainDenial(err)
	}
	c.clock.note(results[1].Stat.Mtime, sent)

	ttl := s.ttl()
	if ttl == 0 {
		return zk.ErrSessionExpired
	}
	// Without a heartbeat, the last request that the leader has heard of may be an old ping.
	if !s.heartbeat.keepUp(ttl) {
		sent = sent.Add(-ttl / 4)
	}
	answer := func(i int, standing backend.Standing, err error) {
		if err == nil && standing.State == backend.Absent { // it was removed at once, and gets no Release
			c.pool.forget(claims[i].ID)
		}
		standing.TTL, standing.From = ttl, sent
		report(i, standing, err)
	}
	return c.reportCreated(ctx, s, claims, results, answer)
}

// reportCreated takes the two results of each claim's creation.
func (c *conn) reportCreated(ctx context.Context, s *session, claims []backend.Claim, results []zk.MultiResponse, report backend.Report[backend.Standing]) error {
	contended, seekers := batch.NewPart[backend.Claim](report), batch.NewPart[backend.Claim](report)
	for i := range claims {
		cl, child, stat := &claims[i], path.Base(results[2*i].String), results[2*i+1].Stat
		if cl.Ref = refOf(child, stat.Mzxid); cl.Limit > 1 {
			c.limits.note(child, cl.Limit)
		}
		switch {
		case stat.NumChildren == 1 && cl.SeeksResult:
			seekers.Add(i, *cl)
		case stat.NumChildren == 1:
			report(i, c.granted(cl), nil)
		case cl.NoWait && cl.Limit == 1, cl.Behind:
			report(i, backend.Standing{State: backend.Waiting, Ref: cl.Ref, Order: stat.Mzxid}, nil)
		default:
			contended.Add(i, *cl)
		}
	}
	// The session has just written, so its server has every earlier result and needs no sync.
	_ = each(len(seekers.Items), func(i int) error {
		r, err := c.readResult(ctx, s, seekers.Items[i].Name)
		standing := c.granted(&seekers.Items[i])
		standing.NoResult = err == nil && !r.Found
		seekers.Report(i, standing, nil)
		return nil
	})
	return c.Check(ctx, contended.Items, contended.Report)
}

func (c *conn) granted(cl *backend.Claim) backend.Standing {
	c.pool.noteGrant(cl.ID)
	_, zxid := parseRef(cl)
	return backend.Standing{State: backend.Granted, Seq: zxid, Ref: cl.Ref}
}
