package mysql

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"time"

	"github.com/anylock/anylock/backend"
)

// sweep deletes the rows that have expired. Every statement ignores those anyway.
// It finds them with plain reads, which lock nothing.
func (c *conn) sweep(ctx context.Context) time.Duration {
	expired := " AND expires_us < " + now
	for {
		var dead []backend.Claim
		_ = c.query(ctx, "SELECT resource, claim FROM anylock_claims WHERE namespace = "+c.namespace+" AND resource > ''"+expired+" LIMIT 256",
			func(rows *sql.Rows) error {
				var cl backend.Claim
				err := rows.Scan(&cl.Name, &cl.ID)
				dead = append(dead, cl)
				return err
			})
		if len(dead) == 0 {
			break
		}
		if n, _ := c.exec(ctx, remove+c.rowsOf(dead...)+expired); n == 0 {
			break
		}
	}
	for {
		names, _ := c.column(ctx, "SELECT resource FROM anylock_results WHERE namespace = "+c.namespace+expired+" LIMIT 256")
		if len(names) == 0 {
			break
		}
		if n, _ := c.exec(ctx, "DELETE anylock_results FROM anylock_results FORCE INDEX (PRIMARY) WHERE namespace = "+c.namespace+
			" AND resource IN ("+list(names, ", ", func(name *string) string { return literal(*name) })+")"+expired); n == 0 {
			break
		}
	}
	return 10*time.Second + rand.N(5*time.Second)
}
