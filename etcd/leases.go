package etcd

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/sessions"
)

func leaseID(session string) clientv3.LeaseID {
	id, _ := strconv.ParseInt(session, 16, 64)
	return clientv3.LeaseID(id)
}

func sessionError(err error) error {
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return sessions.ErrGone
	}
	return err
}

func (c *conn) CreateSession(ctx context.Context, ttl time.Duration) (string, time.Duration, error) {
	lease, err := c.client.Grant(ctx, int64((ttl+time.Second-1)/time.Second))
	if err != nil {
		return "", 0, err
	}
	return strconv.FormatInt(int64(lease.ID), 16), time.Duration(lease.TTL) * time.Second, nil
}

func (c *conn) KeepAlive(ctx context.Context, session string) error {
	_, err := c.client.KeepAliveOnce(clientv3.WithRequireLeader(ctx), leaseID(session))
	if isStale(err) { // only a plain request logs in again
		_ = c.ping(ctx)
		_, err = c.client.KeepAliveOnce(clientv3.WithRequireLeader(ctx), leaseID(session))
	}
	return sessionError(err)
}

func (c *conn) EndSession(ctx context.Context, session string) error {
	_, err := c.client.Revoke(ctx, leaseID(session))
	return err
}

// Present asks the lease for its keys, which is far cheaper than reading many. That
// list may lag, so a key that it lacks is still read.
func (c *conn) Present(ctx context.Context, session string, claims []backend.Claim) ([]bool, error) {
	attached := map[string]bool{}
	if len(claims) > batch.Max {
		lease, err := c.client.TimeToLive(ctx, leaseID(session), clientv3.WithAttachedKeys())
		if err != nil {
			return nil, err
		}
		for _, key := range lease.Keys {
			attached[string(key)] = true
		}
	}
	present := make([]bool, len(claims))
	var unsure []int
	for i := range claims {
		if present[i] = attached[c.key(&claims[i])]; !present[i] {
			unsure = append(unsure, i)
		}
	}
	for unsure := range slices.Chunk(unsure, batch.Max) {
		ops := make([]clientv3.Op, len(unsure))
		for j, i := range unsure {
			ops[j] = clientv3.OpGet(c.key(&claims[i]), clientv3.WithCountOnly())
		}
		resp, err := c.txn(ctx, nil, ops...)
		if err != nil {
			return nil, err
		}
		for j, i := range unsure {
			present[i] = resp.Responses[j].GetResponseRange().Count > 0
		}
	}
	return present, nil
}

// keeps has the lease that the latest results are on. It is never renewed, and
// lasts a little longer than they must, so that many can share it.
type keeps struct {
	mu      sync.Mutex
	session string
	expires time.Time // no earlier
}

func (c *conn) leaseFor(ctx context.Context, keep time.Duration) (string, error) {
	k, now := &c.keeps, time.Now()
	deadline, _ := ctx.Deadline()
	longest := keep + min(keep/32, time.Minute)
	k.mu.Lock()
	session, expires := k.session, k.expires
	k.mu.Unlock()
	if expires.After(deadline.Add(keep)) && expires.Before(now.Add(longest+time.Second)) {
		return session, nil
	}
	session, ttl, err := c.CreateSession(ctx, longest)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.session, k.expires = session, now.Add(ttl)
	return session, err
}

func (c *conn) resultKey(name string) string {
	return c.prefix + layout.Results + "/" + layout.Plain.Escape(name)
}

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	session, err := c.leaseFor(ctx, keep)
	if err != nil {
		return false, err
	}
	held, err := c.ifHeld(ctx, &cl, clientv3.OpPut(c.resultKey(cl.Name), string(result), clientv3.WithLease(leaseID(session))))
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
