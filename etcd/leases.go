package etcd

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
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
	lease, err := c.client.Grant(ctx, int64(math.Ceil(ttl.Seconds())))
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
