package etcd

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
)

func (c *conn) resultKey(name string) string {
	return c.prefix + layout.Results + "/" + layout.Plain.Escape(name)
}

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	for stored := false; ; stored = true {
		start := time.Now()
		l, err := c.leaseFor(ctx, keep)
		if err != nil {
			return false, err
		}
		held, err := c.ifHeld(ctx, &cl, clientv3.OpPut(c.resultKey(cl.Name), string(result), clientv3.WithLease(l.id)))
		if errors.Is(err, rpctypes.ErrLeaseNotFound) {
			c.resultLeases.remove(l.id)
		}
		if err != nil || !held {
			return stored && err == nil, err
		}
		// keep counts from the end of the write. If that was slow, the lease may have less left,
		// and the result is written again on a longer one.
		c.resultLeases.lastWriteTime.Store(int64(time.Since(start)))
		if time.Until(l.expires) >= keep {
			return true, nil
		}
	}
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	resp, err := c.read(ctx, c.resultKey(name))
	if err != nil || len(resp.Kvs) == 0 {
		return nil, false, err
	}
	return resp.Kvs[0].Value, true, nil
}
