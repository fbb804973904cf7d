package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
)

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (held bool, err error) {
	defer c.sweeper.Within(keep + time.Second)
	err = c.do(ctx, finishing, func(s *session) error {
		if err := s.beforeWrite(ctx); err != nil {
			return err
		}
		// LOCK IN SHARE MODE keeps the claim there until the commit.
		changed, err := s.exec(ctx, fmt.Sprintf("REPLACE INTO anylock_results (namespace, resource, expires_us, result) "+
			"SELECT namespace, resource, %s + %d, %s FROM anylock_claims WHERE %s AND %s LOCK IN SHARE MODE",
			now, keep.Microseconds(), literal(result), c.heldRowOf(cl), s.server.writeGuard))
		if held = changed > 0; err == nil && !held {
			err = s.checkGuard(ctx)
		}
		return err
	})
	return held, err
}

// causalReads make a Galera node catch up with the others before it answers a SELECT.
var causalReads = map[string]string{"wsrep_sync_wait": "1"}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	var result sql.Null[[]byte]
	ctx, cancel := c.outliveCaller(ctx)
	defer cancel()
	err := c.do(ctx, ordinary, func(s *session) error {
		// The query always has a row, so a miss reaches the guard with no second round trip.
		recall := func() error {
			return s.conn.QueryRowContext(ctx, "SELECT (SELECT result FROM anylock_results WHERE "+c.rowsNamed(name)+
				" AND "+live+s.server.readCommitted+") FROM DUAL WHERE "+s.server.readGuard+allRows).Scan(&result)
		}
		if s.server.galera {
			return s.with(ctx, causalReads, recall)
		}
		return recall()
	})
	if err != nil {
		return nil, false, err
	}
	return result.V, result.Valid, nil
}
