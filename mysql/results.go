package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (held bool, err error) {
	defer c.sweeper.Within(keep + time.Second)
	err = c.do(ctx, finishing, func(s *session) error {
		if err := s.beforeWrite(ctx); err != nil {
			return err
		}
		changed, err := s.exec(ctx, c.replaceResults(s.server, backend.Memo{Claim: cl, Result: result, Keep: keep}))
		if held = changed > 0; err == nil && !held {
			err = s.checkGuard(ctx)
		}
		return err
	})
	return held, err
}

// replaceResults stores the result of each claim that is held. LOCK IN SHARE MODE keeps the claim
// there until the commit.
func (c *conn) replaceResults(sv *server, memos ...backend.Memo) string {
	ofClaim := func(value func(*backend.Memo) string) string {
		return "CASE claim " + list(memos, " ", func(m *backend.Memo) string { return "WHEN " + literal(m.ID) + " THEN " + value(m) }) + " END"
	}
	return fmt.Sprintf("REPLACE INTO anylock_results (namespace, resource, expires_us, result) "+
		"SELECT namespace, resource, %s + %s, %s FROM anylock_claims FORCE INDEX (PRIMARY) WHERE %s AND %s LOCK IN SHARE MODE", now,
		ofClaim(func(m *backend.Memo) string { return fmt.Sprint(m.Keep.Microseconds()) }),
		ofClaim(func(m *backend.Memo) string { return literal(m.Result) }),
		c.heldRowsOf(batch.Claims(memos)...), sv.writeGuard)
}

// RememberAll reads which results were stored, since a count of rows does not say. It releases the
// claims only where that takes no further round trip.
func (c *conn) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	if len(memos) == 1 && !c.owned() {
		held, err := c.Remember(ctx, memos[0].Claim, memos[0].Result, memos[0].Keep)
		report(0, backend.Remembered{Held: held}, err)
		return nil
	}
	for i := range memos {
		defer c.sweeper.Within(memos[i].Keep + time.Second)
	}
	var stored []string
	claims, release := batch.Claims(memos), false
	err := c.do(ctx, finishing, func(s *session) error {
		stored, release = nil, c.owned() && !s.server.logsStatements
		replace := c.replaceResults(s.server, memos...)
		find := s.guarded("SELECT claim FROM anylock_claims WHERE " + c.heldRowsOf(claims...) + " AND " + hasResult)
		if release {
			remove := deleteFrom("anylock_claims") + c.rowsOf(claims...) + " AND " + s.server.writeGuard
			return s.read(ctx, replace+"; "+find+"; "+remove, collect(&stored))
		}
		if err := s.beforeWrite(ctx); err != nil {
			return err
		}
		if _, err := s.exec(ctx, replace); err != nil {
			return err
		}
		return s.read(ctx, find, collect(&stored))
	})
	if err != nil {
		return err
	}
	for i := range memos {
		held := slices.Contains(stored, memos[i].ID)
		report(i, backend.Remembered{Held: held, Released: held && release}, nil)
	}
	return nil
}

// causalReads make a Galera node catch up with the others before it answers a SELECT.
var causalReads = map[string]string{"wsrep_sync_wait": "1"}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	return batch.Recall(ctx, c, name)
}

func (c *conn) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return c.ReadResults(ctx, names, func(i int, a backend.Archived, err error) { report(i, a.Recalled, err) })
}

func (c *conn) ReadResults(ctx context.Context, names []string, report backend.Report[backend.Archived]) error {
	ctx, cancel := c.outliveCaller(ctx)
	defer cancel()
	found := map[string]backend.Archived{}
	err := c.do(ctx, ordinary, func(s *session) error {
		// The join always has a row, so a miss reaches the guard with no second round trip.
		query := s.guarded("SELECT resource, result, COALESCE(expires_us - " + now + ", 0) FROM (SELECT 1) always LEFT JOIN anylock_results ON " +
			c.rowsNamed(names...) + " AND " + live + " WHERE TRUE")
		recall := func() error {
			return s.read(ctx, query, func(rows *sql.Rows) error {
				var name, result []byte
				var left int64
				err := rows.Scan(&name, &result, &left)
				found[string(name)] = backend.Archived{Recalled: backend.Recalled{Result: result, Found: true}, Left: time.Duration(left) * time.Microsecond}
				return err
			})
		}
		if s.server.galera {
			return s.with(ctx, causalReads, recall)
		}
		return recall()
	})
	if err != nil {
		return err
	}
	for i, name := range names {
		report(i, found[name], nil)
	}
	return nil
}

func (c *conn) ResultNames(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return c.namesIn(ctx, "anylock_results", prefix, cursor)
}

// Forget stores a result that has long expired, which the sweeper then removes.
func (c *conn) Forget(ctx context.Context, cl backend.Claim) (bool, error) {
	return c.Remember(ctx, cl, nil, -backend.MaxKeep)
}
