package mysql

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/queue"
)

// queues are the rows of some names, by name.
type queues struct {
	live    map[string][]backend.Entry // in order, with the grant rule applied
	expired map[string][]backend.Claim
}

// readQueues reads the rows of names, with their details or without. first is nothing,
// or statements to send before that.
func (c *conn) readQueues(ctx context.Context, s *session, first string, names []string, details bool) (queues, error) {
	columns := live + ", resource, claim, seq, max_holders"
	if details {
		columns += ", ttl_us, since_us, owner, value"
	}
	found := queues{map[string][]backend.Entry{}, map[string][]backend.Claim{}}
	err := s.read(ctx, first+s.guarded("SELECT "+columns+" FROM anylock_claims WHERE "+c.rowsNamed(names...)), func(rows *sql.Rows) error {
		var isLive bool
		var name string
		var e backend.Entry
		var ttl, since int64
		fields := []any{&isLive, &name, &e.ID, &e.Seq, &e.Limit, &ttl, &since, &e.Owner, &e.Value}
		if !details {
			fields = fields[:5]
		}
		err := rows.Scan(fields...)
		e.TTL, e.Since, e.Limit = time.Duration(ttl)*time.Microsecond, time.UnixMicro(since), max(e.Limit, 1)
		if isLive {
			found.live[name] = append(found.live[name], e)
		} else {
			found.expired[name] = append(found.expired[name], backend.Claim{Name: name, Details: e.Details, Seq: e.Seq})
		}
		return err
	})
	for _, entries := range found.live {
		queue.Order(entries)
	}
	return found, err
}

// standing says where a claim stands among the live ones. If it is granted, passed are
// the expired claims ahead of it.
func (q queues) standing(cl *backend.Claim) (s backend.Standing, passed []backend.Claim) {
	entries := q.live[cl.Name]
	s = queue.Standing(entries, queue.Index(entries, cl.ID))
	return s, slices.DeleteFunc(slices.Clone(q.expired[cl.Name]), func(dead backend.Claim) bool { return dead.Seq >= s.Seq })
}

// reportStandings grants no claim until the expired ones ahead of it are deleted. A read
// can miss a renewal that has yet to commit, or that another Galera node took. The DELETE
// waits for such a renewal or conflicts with it, and fails on a primary that has lost its quorum.
func (c *conn) reportStandings(ctx context.Context, found queues, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	reported := make([]bool, len(claims))
	for {
		var names []string
		var dead []backend.Claim
		for i := range claims {
			if reported[i] {
				continue
			}
			if s, passed := found.standing(&claims[i]); len(passed) > 0 {
				names, dead = append(names, claims[i].Name), append(dead, passed...)
			} else {
				reported[i] = true
				report(i, s, nil)
			}
		}
		if len(dead) == 0 {
			return nil
		}
		err := c.do(ctx, acquiring, func(s *session) (err error) {
			if _, err = s.write(ctx, c.deleteExpired(dead[:min(len(dead), sweepRows)])); err == nil {
				found, err = c.readQueues(ctx, s, "", names, false)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
}

func (c *conn) queues(ctx context.Context, names []string, details bool) (found queues, err error) {
	ctx, cancel := c.outliveCaller(ctx)
	defer cancel()
	err = c.do(ctx, ordinary, func(s *session) (err error) {
		found, err = c.readQueues(ctx, s, "", names, details)
		return err
	})
	return found, err
}

func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	found, err := c.queues(ctx, queue.Names(claims), false)
	if err != nil {
		return err
	}
	return c.reportStandings(ctx, found, claims, report)
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	found, err := c.queues(ctx, names, true)
	if err != nil {
		return err
	}
	for i, name := range names {
		report(i, found.live[name], nil)
	}
	return nil
}
