package redlock

import "context"

func (c *conn) Residue(ctx context.Context) (keys []string, err error) {
	r := ask(ctx, c, func(n *node) ([]string, error) { return n.Residue(ctx, c.keys) })
	err = r.await(ctx, func() bool { return false })
	for _, a := range r.answers {
		keys = append(keys, a.value...)
	}
	return keys, err
}

func (c *conn) Purge(ctx context.Context) error {
	r := ask(ctx, c, func(n *node) (struct{}, error) { return struct{}{}, n.Purge(ctx, c.keys) })
	return r.await(ctx, func() bool { return false })
}
