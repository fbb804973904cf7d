package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/background"
	"github.com/anylock/anylock/internal/queue"
)

// A conn lets every statement commit by itself, so a frozen client never holds a row lock.
type conn struct {
	*pool
	namespace string // as a literal
	timeout   time.Duration
	sweeper   background.Task
	crowded   queue.Recent[struct{}] // the names that have many holders
}

func connect(db *sql.DB, owned bool, s backend.Settings) *conn {
	c := &conn{pool: newPool(db, owned), namespace: literal(s.Namespace), timeout: s.Timeout}
	c.sweeper.Do = c.sweep
	return c
}

func (*conn) Info() backend.Info { return backend.Info{Name: "mysql", OrdersClaims: true} }

func (c *conn) Ping(ctx context.Context) error {
	ctx, cancel := c.outliveCaller(ctx)
	defer cancel()
	known := c.server.Load()
	return c.do(ctx, ordinary, func(s *session) error {
		if s.server != known { // it has just been probed
			return nil
		}
		return s.probe(ctx)
	})
}

// write runs a request of one statement, as session.write does.
func (c *conn) write(ctx context.Context, statement string) (changed int64, err error) {
	ctx, cancel := c.outliveCaller(ctx)
	defer cancel()
	err = c.do(ctx, finishing, func(s *session) (err error) {
		changed, err = s.write(ctx, statement)
		return err
	})
	return changed, err
}

// column returns the one column of a query's rows.
func (c *conn) column(ctx context.Context, query string) (values []string, err error) {
	ctx, cancel := c.outliveCaller(ctx)
	defer cancel()
	err = c.do(ctx, ordinary, func(s *session) error {
		values = nil
		if _, err := s.query(ctx, query, collect(&values)); err != nil {
			return err
		}
		return s.checkGuard(ctx)
	})
	return values, err
}

// renewalsAtOnce keeps a statement with the longest names under 1 MiB, which is the
// lowest max_allowed_packet in common use.
const renewalsAtOnce = 512

func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	done := 0
	for part := range slices.Chunk(claims, renewalsAtOnce) {
		var alive []bool
		err := c.do(ctx, renewal, func(s *session) (err error) {
			alive, err = c.renew(ctx, s, part)
			return err
		})
		if err != nil {
			return err
		}
		for i := range part {
			report(done+i, backend.Renewal{Alive: alive[i]}, nil)
		}
		done += len(part)
	}
	return nil
}

// renew extends the claims and then reads their queues, which show whether each holder
// still has its grant.
func (c *conn) renew(ctx context.Context, s *session, claims []backend.Claim) (alive []bool, err error) {
	extended, err := s.write(ctx, c.extend(claims))
	if err != nil {
		return nil, err
	}
	found, err := c.readQueues(ctx, s, "", reading{rows: c.rowsNamed(queue.Names(claims)...)})
	if err != nil {
		return nil, err
	}
	alive = make([]bool, len(claims))
	for i := range claims {
		standing, _ := found.standing(&claims[i])
		if standing.State != backend.Absent && (claims[i].Seq == 0 || claims[i].Seq == standing.Seq) {
			alive[i] = true
			extended--
		}
	}
	if extended < 0 { // The read found a claim that the update missed, as on a Galera node that lags.
		return nil, errors.New("a claim's row appeared only after its renewal")
	}
	return alive, nil
}

func (c *conn) extend(claims []backend.Claim) string {
	holds := "1"
	if several := slices.DeleteFunc(slices.Clone(claims), func(cl backend.Claim) bool { return cl.Holds == 1 }); len(several) > 0 {
		holds = "CASE claim " + list(several, " ", func(cl *backend.Claim) string {
			return fmt.Sprintf("WHEN %s THEN %d", literal(cl.ID), cl.Holds)
		}) + " ELSE 1 END"
	}
	// A connection counts the rows that were changed or, with clientFoundRows, those that matched.
	// The expiry always rises by at least 1, so that the two counts are the same.
	return "UPDATE anylock_claims FORCE INDEX (PRIMARY) SET holds = " + holds +
		", expires_us = GREATEST(" + now + " + ttl_us, expires_us + 1) WHERE " + c.liveRowsOf(claims...)
}

// Release reports an expired claim as missing, since another may have been granted.
func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	defer c.reserve.remove(claims)
	var found []string
	err := c.do(ctx, finishing, func(s *session) (err error) {
		if len(claims) == 1 {
			found, err = c.releaseOne(ctx, s, claims[0])
		} else {
			found, err = c.releaseMany(ctx, s, claims)
		}
		return err
	})
	if err != nil {
		return err
	}
	for i := range claims {
		report(i, slices.Contains(found, claims[i].ID), nil)
	}
	return nil
}

// releaseOne needs no read, because the count of rows says whether the claim was there.
func (c *conn) releaseOne(ctx context.Context, s *session, cl backend.Claim) (found []string, err error) {
	remove := "DELETE FROM anylock_claims WHERE " + c.rowsOf(cl) // a whole key needs no hint, and this form is cheaper
	removed, err := s.write(ctx, remove+" AND "+live)
	if err != nil || removed > 0 {
		return []string{cl.ID}, err
	}
	_, err = s.write(ctx, remove)
	return nil, err
}

// releaseMany reads first, because a count of rows does not say which claims were missing.
func (c *conn) releaseMany(ctx context.Context, s *session, claims []backend.Claim) (found []string, err error) {
	rows := c.rowsOf(claims...)
	find, remove := s.guarded("SELECT claim FROM anylock_claims WHERE "+rows+" AND "+live), deleteFrom("anylock_claims")+rows
	if c.owned() && !s.server.logsStatements {
		err = s.read(ctx, find+"; "+remove+" AND "+s.server.writeGuard, collect(&found))
	} else if err = s.read(ctx, find, collect(&found)); err == nil {
		_, err = s.write(ctx, remove)
	}
	return found, err
}

func (c *conn) Names(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return c.namesIn(ctx, "anylock_claims", prefix, cursor)
}

func (c *conn) namesIn(ctx context.Context, table, prefix, cursor string) (names []string, next string, err error) {
	const page = 4096
	names, err = c.column(ctx, fmt.Sprintf("SELECT DISTINCT resource FROM "+table+" WHERE namespace = %s "+
		"AND resource > %s AND resource BETWEEN %s AND CONCAT(%[3]s, REPEAT(x'ff', %d)) ORDER BY resource LIMIT %d",
		c.namespace, literal(cursor), literal(prefix), backend.MaxName, page))
	if len(names) == page {
		next = names[page-1]
	}
	return names, next, err
}

// SetValue also raises the expiry by 1, as extend does, so that the row counts as changed even
// if it had the value already.
func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	changed, err := c.write(ctx, fmt.Sprintf("UPDATE anylock_claims SET value = %s, since_us = %d, expires_us = expires_us + 1 WHERE %s",
		literal(cl.Value), cl.Since.UnixMicro(), c.heldRowsOf(cl)))
	return changed > 0, err
}

func (c *conn) Close(context.Context) error {
	c.sweeper.Stop()
	return c.close()
}
