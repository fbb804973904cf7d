package mysql

import (
	"context"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
)

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	defer c.sweeper.Within(keep + time.Second)
	// LOCK IN SHARE MODE keeps the claim there until the commit.
	changed, err := c.exec(ctx, fmt.Sprintf("REPLACE INTO anylock_results (namespace, resource, expires_us, result) "+
		"SELECT namespace, resource, %s + %d, %s FROM anylock_claims WHERE %s LOCK IN SHARE MODE",
		now, keep.Microseconds(), literal(result), c.held(cl)))
	return changed > 0, err
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	results, err := c.column(ctx, "SELECT result FROM anylock_results WHERE namespace = "+c.namespace+
		" AND resource = "+literal(name)+" AND expires_us > "+now)
	if len(results) == 0 {
		return nil, false, err
	}
	return []byte(results[0]), err == nil, err
}
