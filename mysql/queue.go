package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/queue"
)

// queues are the rows of some names, by name.
type queues struct {
	live     map[string][]backend.Entry // in order, with the grant rule applied
	expired  map[string][]backend.Claim
	noResult map[string]bool
}

// A reading says what to read of some queues.
type reading struct {
	rows    string // the condition
	details bool
	results bool // whether each name has one
	// sums are queries with at most one row each, which stands for several claims that rows leaves out.
	sums []string
}

// sumOf stands for the claims on a name other than own. It puts them all where the first of them
// is, with the smallest limit, so a grant is sure and a wait is not.
func (c *conn) sumOf(name string, own []backend.Claim) string {
	return "SELECT TRUE, " + literal(name) + ", " + empty + ", MIN(seq), MIN(IF(" + live + ", max_holders, 1)), COUNT(*), TRUE " +
		"FROM anylock_claims WHERE " + c.rowsNamed(name) + " AND claim NOT IN (" +
		list(own, ", ", func(cl *backend.Claim) string { return literal(cl.ID) }) + ") HAVING COUNT(*) > 0 UNION ALL "
}

func (r reading) query(s *session, first string) string {
	result := "TRUE" // A node that lags, or a read that sees changes under way, could miss one.
	if r.results && !s.server.galera && s.server.readCommitted == "" {
		result = hasResult
	}
	columns := live + ", resource, claim, seq, max_holders, 1, " + result
	if r.details {
		columns += ", ttl_us, since_us, owner, value"
	}
	query := strings.Join(r.sums, "") + "SELECT " + columns + " FROM anylock_claims WHERE " + r.rows
	if first != "" { // Its guard has just passed.
		return first + query + allRows + s.server.readCommitted
	}
	return s.guarded(query)
}

// readQueues reads rows. first is nothing, or guarded writes to send before that.
func (c *conn) readQueues(ctx context.Context, s *session, first string, r reading) (queues, error) {
	found := queues{map[string][]backend.Entry{}, map[string][]backend.Claim{}, map[string]bool{}}
	var isLive, mayHaveResult bool
	var name string
	var e backend.Entry
	var copies int
	var ttl, since int64
	fields := []any{&isLive, &name, &e.ID, &e.Seq, &e.Limit, &copies, &mayHaveResult, &ttl, &since, &e.Owner, &e.Value}
	if !r.details {
		fields = fields[:7]
	}
	err := s.read(ctx, r.query(s, first), func(rows *sql.Rows) error {
		err := rows.Scan(fields...)
		e.TTL, e.Since, e.Limit = time.Duration(ttl)*time.Microsecond, time.UnixMicro(since), max(e.Limit, 1)
		if !mayHaveResult {
			found.noResult[name] = true
		}
		if !isLive {
			found.expired[name] = append(found.expired[name], backend.Claim{Name: name, Details: e.Details, Seq: e.Seq})
			return err
		}
		for range copies {
			found.live[name] = append(found.live[name], e)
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
	if s.NoResult = q.noResult[cl.Name]; s.State == backend.Waiting {
		s.Ref = strconv.FormatInt(s.Order, 10)
	}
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
				found, err = c.readQueues(ctx, s, "", reading{rows: c.rowsNamed(names...)})
			}
			return err
		})
		if err != nil {
			return err
		}
	}
}

func (c *conn) queues(ctx context.Context, r reading) (found queues, err error) {
	ctx, cancel := c.outliveCaller(ctx)
	defer cancel()
	err = c.do(ctx, ordinary, func(s *session) (err error) {
		found, err = c.readQueues(ctx, s, "", r)
		return err
	})
	return found, err
}

// Check leaves out the rows that are behind all of the claims.
func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	found, err := c.queues(ctx, reading{rows: fmt.Sprintf("%s AND seq <= %d", c.rowsNamed(queue.Names(claims)...), queue.Last(claims))})
	if err != nil {
		return err
	}
	return c.reportStandings(ctx, found, claims, report)
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	found, err := c.queues(ctx, reading{rows: c.rowsNamed(names...), details: true})
	if err != nil {
		return err
	}
	for i, name := range names {
		report(i, found.live[name], nil)
	}
	return nil
}
