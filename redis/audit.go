package redis

import (
	"context"
	"errors"

	"github.com/anylock/anylock/internal/redisq"
)

func (c *conn) eachServer(ctx context.Context, do func(redisq.Server) error) error {
	if c.cluster == nil {
		return do(c.server)
	}
	err := errNoPrimary
	var errs []error
	for _, primary := range c.primaries(ctx) {
		errs = append(errs, do(redisq.NewServer(primary)))
		err = errors.Join(errs...)
	}
	return err
}

func (c *conn) Residue(ctx context.Context) (all []string, err error) {
	err = c.eachServer(ctx, func(s redisq.Server) error {
		keys, err := s.Residue(ctx, c.keys)
		all = append(all, keys...)
		return err
	})
	return all, err
}

func (c *conn) Purge(ctx context.Context) error {
	return c.eachServer(ctx, func(s redisq.Server) error { return s.Purge(ctx, c.keys) })
}
