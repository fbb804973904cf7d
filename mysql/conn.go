package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"hash/crc32"
	"slices"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/queue"
)

// stripes is the number of counters in a namespace. It is part of the layout.
const stripes = 8

// Every request is one statement, so a frozen client never holds a row lock.
type conn struct {
	db        *sql.DB
	owned     bool
	namespace string // as a literal
	sweeper   pace.Chore
	checked   atomic.Bool // that autocommit is on
}

func connect(db *sql.DB, owned bool, s backend.Settings) *conn {
	c := &conn{db: db, owned: owned, namespace: literal(s.Namespace)}
	c.sweeper.Do = c.sweep
	return c
}

func (*conn) Info() backend.Info { return backend.Info{Name: "mysql"} }

func (c *conn) Ping(ctx context.Context) error {
	values, err := c.column(ctx, "SELECT @@autocommit + (SELECT COUNT(*) FROM anylock_claims WHERE FALSE)")
	if err == nil && !slices.Equal(values, []string{"1"}) {
		return fmt.Errorf("%w: the connections must have autocommit on", backend.ErrInvalid)
	}
	c.checked.CompareAndSwap(false, err == nil)
	return err
}

func stripeOf(cl *backend.Claim) int { return int(crc32.ChecksumIEEE([]byte(cl.Name)) % stripes) }

// Acquire inserts each claim straight after raising its counter, whose row then stays
// locked until the commit. So claims on a name become visible in the order of their
// seq. The clock keeps seq rising if a failover or a restore takes a counter back.
func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	c.sweeper.Start()
	if !c.checked.Load() { // New does not ping
		if err := c.Ping(ctx); err != nil {
			return err
		}
	}
	sorted := slices.Clone(claims) // all clients lock the counters in one order
	slices.SortFunc(sorted, func(a, b backend.Claim) int { return stripeOf(&a) - stripeOf(&b) })
	last := -1
	rows := list(sorted, ", ", func(cl *backend.Claim) (rows string) {
		if stripe := stripeOf(cl); stripe != last {
			last = stripe
			rows = fmt.Sprintf("(%s, '', '%d', LAST_INSERT_ID(%s), 0, 0, 0, 0, 0, '', ''), ", c.namespace, stripe, now)
		}
		return rows + fmt.Sprintf("(%s, %s, %s, LAST_INSERT_ID(), %d, %s + %[6]d, %[6]d, %d, %d, %s, %s)",
			c.namespace, literal(cl.Name), literal(cl.ID), cl.Limit, now, cl.TTL.Microseconds(),
			cl.Since.UnixMicro(), cl.Holds, literal(cl.Owner), literal(cl.Value))
	})
	insert := "INSERT INTO anylock_claims " +
		"(namespace, resource, claim, seq, max_holders, expires_us, ttl_us, since_us, holds, owner, value) VALUES " + rows +
		" ON DUPLICATE KEY UPDATE seq = IF(resource = '', LAST_INSERT_ID(GREATEST(seq + 1, " + now + ")), seq)"
	first := insert + "; "
	if !c.owned { // the user's connections may take only one statement at a time
		if _, err := c.exec(ctx, insert); err != nil {
			return err
		}
		first = ""
	}
	return c.stand(ctx, first, claims, func(i int, s backend.Standing, err error) {
		if s.State == backend.Absent && err == nil { // its row is there, and must not stay
			err = fmt.Errorf("the insert took longer than the TTL of %v", claims[i].TTL)
		}
		report(i, s, err)
	})
}

// queues reads the live claims on names, with their details or without. first is
// nothing, or a statement to send before that.
func (c *conn) queues(ctx context.Context, first string, names []string, details bool) (map[string][]backend.Entry, error) {
	columns := "resource, claim, seq, max_holders"
	if details {
		columns += ", ttl_us, since_us, owner, value"
	}
	queues := map[string][]backend.Entry{}
	err := c.query(ctx, first+"SELECT "+columns+" FROM anylock_claims WHERE namespace = "+c.namespace+" AND resource IN ("+
		list(names, ", ", func(name *string) string { return literal(*name) })+") AND expires_us > "+now,
		func(rows *sql.Rows) error {
			var name string
			var e backend.Entry
			var ttl, since int64
			fields := []any{&name, &e.ID, &e.Seq, &e.Limit, &ttl, &since, &e.Owner, &e.Value}
			if !details {
				fields = fields[:4]
			}
			err := rows.Scan(fields...)
			e.TTL, e.Since, e.Limit = time.Duration(ttl)*time.Microsecond, time.UnixMicro(since), max(e.Limit, 1)
			queues[name] = append(queues[name], e)
			return err
		})
	for _, entries := range queues {
		queue.Order(entries)
	}
	return queues, err
}

func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return c.stand(ctx, "", claims, report)
}

func (c *conn) stand(ctx context.Context, first string, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	queues, err := c.queues(ctx, first, queue.Names(claims), false)
	if err != nil {
		return err
	}
	for i := range claims {
		entries := queues[claims[i].Name]
		at := queue.Index(entries, claims[i].ID)
		s := queue.Standing(entries, at)
		s.Poll = time.Duration(at-1) * 4 * time.Millisecond // about the least that a claim ahead takes
		report(i, s, nil)
	}
	return nil
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	queues, err := c.queues(ctx, "", names, true)
	if err != nil {
		return err
	}
	for i, name := range names {
		report(i, queues[name], nil)
	}
	return nil
}

// Renew may commit after another client has read the claim as expired. Its answer
// then comes too late to count, and the claim is removed.
func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	holds := "1"
	if several := slices.DeleteFunc(slices.Clone(claims), func(cl backend.Claim) bool { return cl.Holds == 1 }); len(several) > 0 {
		holds = "CASE claim " + list(several, " ", func(cl *backend.Claim) string {
			return fmt.Sprintf("WHEN %s THEN %d", literal(cl.ID), cl.Holds)
		}) + " ELSE 1 END"
	}
	live := c.rowsOf(claims...) + " AND expires_us > " + now
	// It always changes the row, so the count is the same with clientFoundRows or without.
	changed, err := c.exec(ctx, "UPDATE anylock_claims FORCE INDEX (PRIMARY) SET holds = "+holds+
		", expires_us = GREATEST("+now+" + ttl_us, expires_us + 1) WHERE "+live)
	var alive []string
	if err == nil && int(changed) < len(claims) {
		alive, err = c.column(ctx, "SELECT claim FROM anylock_claims WHERE "+live)
	}
	if err != nil {
		return err
	}
	for i := range claims {
		report(i, backend.Renewal{Alive: int(changed) == len(claims) || slices.Contains(alive, claims[i].ID)}, nil)
	}
	return nil
}

// remove is the start of a DELETE that locks only the rows that it names.
const remove = "DELETE anylock_claims FROM anylock_claims FORCE INDEX (PRIMARY) WHERE "

// Release cannot tell which claims were missing if only some were, and then reports
// all as found. A holder's surer notice of a removal comes from Renew.
func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	start := remove
	if len(claims) == 1 { // a whole key needs no hint, and this form is cheaper
		start = "DELETE FROM anylock_claims WHERE "
	}
	removed, err := c.exec(ctx, start+c.rowsOf(claims...))
	if err != nil {
		return err
	}
	for i := range claims {
		report(i, removed > 0, nil)
	}
	return nil
}

func (c *conn) Names(ctx context.Context, prefix, cursor string) (names []string, next string, err error) {
	const page = 4096
	names, err = c.column(ctx, fmt.Sprintf("SELECT DISTINCT resource FROM anylock_claims WHERE namespace = %s "+
		"AND resource > %s AND resource BETWEEN %s AND CONCAT(%[3]s, REPEAT(x'ff', 514)) ORDER BY resource LIMIT %d",
		c.namespace, literal(cursor), literal(prefix), page))
	if len(names) == page {
		next = names[page-1]
	}
	return names, next, err
}

func (c *conn) held(cl backend.Claim) string {
	return fmt.Sprintf("%s AND seq = %d AND anylock_claims.expires_us > %s", c.rowsOf(cl), cl.Seq, now)
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	changed, err := c.exec(ctx, "UPDATE anylock_claims SET value = "+literal(cl.Value)+", expires_us = expires_us + 1 WHERE "+c.held(cl))
	return changed > 0, err
}

func (c *conn) Close(context.Context) error {
	if c.sweeper.Stop(); c.owned {
		return c.db.Close()
	}
	return nil
}
