package etcd

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
)

// A store that is over its quota makes no new key or lease. It still renews leases,
// and reads and deletes single keys, which is enough to keep and release locks.

func isFull(err error) bool { return matches(err, rpctypes.ErrNoSpace) }

// deletePlainly removes one of the client's own claims without a transaction, which
// etcd 3.4 refuses when it is full. Such a delete has no condition, so if its outcome
// is unknown it could yet remove the next claim with that key. The key is then retired.
func (c *conn) deletePlainly(ctx context.Context, cl *backend.Claim) (found bool, err error) {
	key := c.key(cl)
	resp, err := c.read(ctx, key)
	if err != nil || len(resp.Kvs) == 0 || resp.Kvs[0].CreateRevision != revisionOf(cl) {
		return false, err
	}
	_, alreadyRetired := c.retiredKeys.LoadOrStore(key, cl.ID)
	deleted, err := c.client.Delete(clientv3.WithRequireLeader(ctx), key)
	if err != nil {
		return false, err
	}
	if !alreadyRetired {
		c.retiredKeys.Delete(key)
	}
	return deleted.Deleted > 0, nil
}

// keepLease lets a lease count in a later term, when the store is too full to grant
// another. A deposed leader revokes only leases that expire before it steps down, so
// the lease is safe if every member is seen in the later term while it has time left.
func (s *session) keepLease(ctx context.Context, old *lease, term uint64) error {
	if err := s.awaitMembers(ctx, term); err != nil {
		return err
	}
	if time.Since(*s.renewed.Load()) >= s.ttl {
		return errors.New("the lease may have expired on the last leader")
	}
	s.lease.CompareAndSwap(old, &lease{old.id, term})
	return nil
}

// awaitMembers returns nil once each voting member has answered in at least a given
// term. The client takes its endpoints in turn, so a few requests reach them all.
func (c *conn) awaitMembers(ctx context.Context, term uint64) error {
	if c.commonTerm.Load() >= term {
		return nil
	}
	caughtUp := map[uint64]bool{}
	behind := func(m *pb.Member) bool { return !m.IsLearner && !caughtUp[m.ID] }
	for range 4 * len(c.client.Endpoints()) {
		resp, err := hedged(ctx, c, func(ctx context.Context) (*clientv3.MemberListResponse, error) { return c.client.MemberList(ctx) })
		if err != nil {
			return err
		}
		if resp.Header.RaftTerm >= term {
			if caughtUp[resp.Header.MemberId] = true; !slices.ContainsFunc(resp.Members, behind) {
				c.commonTerm.Store(term)
				return nil
			}
		}
	}
	return errors.New("not every member has answered since the election")
}
