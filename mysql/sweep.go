package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/anylock/anylock/backend"
)

// sweepRows is the most expired rows that one statement deletes.
const sweepRows = 256

// sweep deletes the rows that have expired. It finds them with plain reads, which lock nothing.
func (c *conn) sweep(ctx context.Context) time.Duration {
	for _, step := range []func(context.Context, *session) (int64, error){c.sweepClaims, c.sweepResults} {
		for more := true; more; {
			var deleted int64
			attempt, cancel := context.WithTimeout(ctx, c.timeout) // a silent connection may be the pool's only one
			err := c.do(attempt, ordinary, func(s *session) (err error) {
				deleted, err = step(attempt, s)
				return err
			})
			cancel()
			more = err == nil && deleted > 0
		}
	}
	return 10*time.Second + rand.N(5*time.Second)
}

func (c *conn) sweepClaims(ctx context.Context, s *session) (deleted int64, err error) {
	var dead []backend.Claim
	count, err := s.query(ctx, fmt.Sprintf("SELECT resource, claim FROM anylock_claims WHERE namespace = %s AND resource > %s AND %s LIMIT %d",
		c.namespace, empty, expired, sweepRows),
		func(rows *sql.Rows) error {
			var cl backend.Claim
			err := rows.Scan(&cl.Name, &cl.ID)
			dead = append(dead, cl)
			return err
		})
	if err != nil || count == 0 {
		return 0, err
	}
	return s.write(ctx, c.deleteExpired(dead))
}

// deleteExpired tests the expiry again, since a renewal may have committed after the read.
func (c *conn) deleteExpired(claims []backend.Claim) string {
	return deleteFrom("anylock_claims") + c.rowsOf(claims...) + " AND " + expired
}

func (c *conn) sweepResults(ctx context.Context, s *session) (deleted int64, err error) {
	var names []string
	count, err := s.query(ctx, fmt.Sprintf("SELECT resource FROM anylock_results WHERE namespace = %s AND %s LIMIT %d",
		c.namespace, expired, sweepRows), collect(&names))
	if err != nil || count == 0 {
		return 0, err
	}
	return s.write(ctx, deleteFrom("anylock_results")+c.rowsNamed(names...)+" AND "+expired)
}
