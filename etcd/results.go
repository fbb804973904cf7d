package etcd

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
)

// keeps has the lease that the latest results are on. It is never renewed, and
// lasts a little longer than they must, so that many can share it.
type keeps struct {
	mu      sync.Mutex
	lease   clientv3.LeaseID
	expires time.Time // no earlier
}

func (c *conn) leaseFor(ctx context.Context, keep time.Duration) (clientv3.LeaseID, error) {
	k, now := &c.keeps, time.Now()
	deadline, _ := ctx.Deadline()
	longest := keep + min(keep/32, time.Minute)
	k.mu.Lock()
	id, expires := k.lease, k.expires
	k.mu.Unlock()
	if expires.After(deadline.Add(keep)) && expires.Before(now.Add(longest+time.Second)) {
		return id, nil
	}
	id, ttl, err := c.grant(ctx, longest)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lease, k.expires = id, now.Add(ttl)
	return id, err
}

func (c *conn) resultKey(name string) string {
	return c.prefix + layout.Results + "/" + layout.Plain.Escape(name)
}

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	id, err := c.leaseFor(ctx, keep)
	if err != nil {
		return false, err
	}
	held, err := c.ifHeld(ctx, &cl, clientv3.OpPut(c.resultKey(cl.Name), string(result), clientv3.WithLease(id)))
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		c.keeps.mu.Lock()
		defer c.keeps.mu.Unlock()
		c.keeps.expires = time.Time{}
	}
	return held, err
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	resp, err := c.read(ctx, c.resultKey(name))
	if err != nil || len(resp.Kvs) == 0 {
		return nil, false, err
	}
	return resp.Kvs[0].Value, true, nil
}
