package mysql

import (
	"context"
	"errors"
)

func (c *conn) Residue(ctx context.Context) ([]string, error) {
	return c.column(ctx, "SELECT resource FROM anylock_claims WHERE namespace = "+c.namespace+" AND resource > "+empty+
		" UNION ALL SELECT resource FROM anylock_results WHERE namespace = "+c.namespace+allRows)
}

func (c *conn) Purge(ctx context.Context) error {
	_, claims := c.write(ctx, deleteFrom("anylock_claims")+"namespace = "+c.namespace)
	_, results := c.write(ctx, "DELETE FROM anylock_results WHERE namespace = "+c.namespace)
	return errors.Join(claims, results)
}
