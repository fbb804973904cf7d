package etcd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/sessions"
)

// A session has a new lease after each election. A leader that wakes from a pause may
// revoke the leases that it knew, though its successor has renewed them. So a renewal
// counts only in the term in which the lease was granted, and keys move to the new one.
type session struct {
	*conn
	ttl     time.Duration
	lease   atomic.Pointer[lease]
	renewed atomic.Pointer[time.Time] // from when the lease last counted
}

type lease struct {
	id   clientv3.LeaseID
	term uint64 // read before the grant, so no later than the term of the leader that granted it
}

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

// grant returns a new lease and the TTL that the server applies.
func (c *conn) grant(ctx context.Context, ttl time.Duration) (clientv3.LeaseID, time.Duration, error) {
	granted, err := hedged(ctx, c, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		return c.client.Grant(ctx, int64(math.Ceil(ttl.Seconds())))
	})
	if err != nil {
		return 0, 0, err
	}
	return granted.ID, time.Duration(granted.TTL) * time.Second, nil
}

// readTerm returns a term that is no earlier than that of any leader so far.
func (c *conn) readTerm(ctx context.Context) (uint64, error) {
	resp, err := hedged(ctx, c, func(ctx context.Context) (*clientv3.GetResponse, error) { return c.read(ctx, c.pingKey()) })
	if err != nil {
		return 0, err
	}
	c.lastTerm.Store(resp.Header.RaftTerm)
	return resp.Header.RaftTerm, nil
}

func (c *conn) CreateSession(ctx context.Context, ttl time.Duration) (_ sessions.Session, _ time.Duration, err error) {
	// A term that is out of date is safe. It only makes the first renewal move the keys to a new lease.
	first := &lease{term: c.lastTerm.Load()}
	if first.term == 0 {
		if first.term, err = c.readTerm(ctx); err != nil {
			return nil, 0, err
		}
	}
	s := &session{conn: c}
	s.renewed.Store(new(time.Now()))
	if first.id, s.ttl, err = c.grant(ctx, ttl); err != nil {
		return nil, 0, err
	}
	s.lease.Store(first)
	return s, s.ttl, nil
}

func (s *session) ID() string { return strconv.FormatInt(int64(s.lease.Load().id), 16) }

func (s *session) KeepAlive(ctx context.Context) error {
	start := time.Now()
	err := s.renewOrReplace(ctx)
	if err == nil {
		s.renewed.Store(&start)
	}
	return err
}

func (s *session) renewOrReplace(ctx context.Context) error {
	for {
		current := s.lease.Load()
		// A deposed leader does not know a lease that its successor granted, so "not found" does
		// not prove that the claims are gone. The session gets a new lease, and Present finds out.
		err := s.renew(ctx, current.id)
		unknown := errors.Is(err, rpctypes.ErrLeaseNotFound)
		if err != nil && !unknown {
			return err
		}
		term, err := s.readTerm(ctx)
		if err != nil || term == current.term && !unknown {
			return err
		}
		id, _, err := s.grant(ctx, s.ttl)
		if isFull(err) && !unknown {
			if why := s.keepLease(ctx, current, term); why != nil {
				return fmt.Errorf("%w, and %w", err, why)
			}
			continue // to renew it in this term
		}
		// If another call has replaced the lease meanwhile, it may have been granted its lease before
		// this call began. The loop then renews that one, so that the TTL counts from this call.
		if err != nil || s.lease.CompareAndSwap(current, &lease{id, term}) {
			return err
		}
	}
}

func (s *session) renew(ctx context.Context, id clientv3.LeaseID) error {
	once := func(ctx context.Context) (*clientv3.LeaseKeepAliveResponse, error) {
		return s.client.KeepAliveOnce(clientv3.WithRequireLeader(ctx), id)
	}
	_, err := hedged(ctx, s.conn, once)
	if isStale(err) { // A keep-alive is a stream, and only a unary request replaces a stale token.
		_ = s.Ping(ctx)
		_, err = hedged(ctx, s.conn, once)
	}
	return err
}

func (s *session) End(ctx context.Context) error {
	_, err := s.client.Revoke(ctx, s.lease.Load().id)
	return err
}

// Present asks the lease for its keys, which is far cheaper than reading many. That
// list may lag, so a key that it lacks is still read.
func (s *session) Present(ctx context.Context, claims []backend.Claim) ([]bool, error) {
	kept := make(map[string]bool, len(claims))
	if len(claims) > backend.MaxBatch {
		resp, err := hedged(ctx, s.conn, func(ctx context.Context) (*clientv3.LeaseTimeToLiveResponse, error) {
			return s.client.TimeToLive(ctx, s.lease.Load().id, clientv3.WithAttachedKeys())
		})
		if err != nil {
			return nil, err
		}
		for _, key := range resp.Keys {
			kept[string(key)] = true
		}
	}
	keys := make([]string, len(claims))
	var unsure []claimKey
	for i := range claims {
		if keys[i] = s.key(&claims[i]); !kept[keys[i]] {
			unsure = append(unsure, claimKey{keys[i], revisionOf(&claims[i])})
		}
	}
	for unsure := range slices.Chunk(unsure, backend.MaxBatch) {
		if err := s.keep(ctx, unsure, kept); err != nil {
			return nil, err
		}
	}
	present := make([]bool, len(claims))
	for i, key := range keys {
		present[i] = kept[key]
	}
	return present, nil
}

// A claimKey identifies one claim's key. Claims use the same key names in turn, so it takes the
// create revision to tell them apart.
type claimKey struct {
	key      string
	revision int64
}

// keep notes in kept which of the keys exist, and moves those that are on an earlier lease to the
// session's current one.
func (s *session) keep(ctx context.Context, keys []claimKey, kept map[string]bool) error {
	reads := make([]clientv3.Op, len(keys))
	for i, k := range keys {
		reads[i] = clientv3.OpGet(k.key)
	}
	for {
		outcomes := s.run(ctx, s.sendHedged, reads)
		current := s.lease.Load().id // It is loaded after the read, so that no key moves to an older lease.
		var moves []clientv3.Op
		for i, o := range outcomes {
			if o.err != nil {
				return o.err
			}
			key, found := keys[i].key, o.read.Kvs
			if kept[key] = len(found) > 0 && found[0].CreateRevision == keys[i].revision; kept[key] && found[0].Lease != int64(current) {
				unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", found[0].ModRevision)
				move := clientv3.OpPut(key, "", clientv3.WithIgnoreValue(), clientv3.WithLease(current))
				moves = append(moves, clientv3.OpTxn([]clientv3.Cmp{unchanged}, []clientv3.Op{move}, nil))
			}
		}
		if len(moves) == 0 {
			return nil
		}
		for _, o := range s.run(ctx, s.sendHedged, moves) {
			if o.err != nil {
				return o.err
			}
		}
	}
}
