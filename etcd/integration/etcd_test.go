package integration

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/etcd"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func direct(t *testing.T, s *servers.Store, opts ...grpc.DialOption) *clientv3.Client {
	c, err := clientv3.New(clientv3.Config{Endpoints: s.Addrs(), Username: s.User, Password: s.Password, TLS: s.TLS(), Logger: zap.NewNop(), DialOptions: opts})
	storetest.Must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func errOf[T any](_ T, err error) error { return err }

func TestSecure(t *testing.T) {
	s := servers.Need(t, servers.Etcd, servers.Options{TLS: true, Auth: true})
	admin, ctx := direct(t, s), t.Context()
	storetest.Must(t, errors.Join(
		errOf(admin.RoleAdd(ctx, "locks")),
		errOf(admin.RoleGrantPermission(ctx, "locks", "anylock/", "anylock0", clientv3.PermissionType(clientv3.PermReadWrite))),
		errOf(admin.UserAdd(ctx, "least", "secret")),
		errOf(admin.UserGrantRole(ctx, "least", "locks"))))
	least := storetest.As(s, "least", "secret")
	storetest.Secure(t, s, least)
	t.Run("outside its prefix", func(t *testing.T) { storetest.Refused(t, least+"&namespace=other", anylock.ErrDenied, "secret") })
	t.Run("the login is renewed", func(t *testing.T) {
		a, b := storetest.Open(t, least+"&ttl=5"), storetest.Open(t, least+"&ttl=5")
		held, waiter := storetest.Lock(t, a, "x"), storetest.Begin(t, b, "x")
		storetest.Queue(t, a, "x", 1)
		storetest.Must(t, errOf(admin.UserChangePassword(ctx, "least", "secret"))) // ends its tokens
		time.Sleep(held.TTL())
		storetest.Must(t, a.Unlock(ctx, held))
		waiter()
	})
}

func TestAHungConnectionStartsNoFallback(t *testing.T) {
	storetest.ReplacesAHungConnection(t, servers.Need(t, servers.Etcd, servers.Options{}))
}

// A leader that wakes from a pause only sometimes revokes the leases that it knew, so the
// test does that for it.
func TestLocksOutliveTheLeasesOfAFrozenLeader(t *testing.T) {
	s := servers.Need(t, servers.Etcd, servers.Options{Nodes: 3})
	ctx, url := storetest.Within(t), s.URL()+"?ttl=15&timeout=3"
	a, b := storetest.Open(t, url), storetest.Open(t, url)
	var held []*anylock.Lease
	for i := range 100 { // more than are read one by one
		held = append(held, storetest.Lock(t, a, strconv.Itoa(i), anylock.WithValue([]byte("v"))))
	}
	waiter := storetest.Begin(t, b, "0")
	before := storetest.Queue(t, a, "0", 1)

	leader, err := s.Leader(ctx)
	storetest.Must(t, err)
	raw := direct(t, s)
	raw.SetEndpoints(slices.DeleteFunc(s.Addrs(), func(addr string) bool { return addr == leader.Addr })...)
	known, err := raw.Leases(ctx)
	storetest.Must(t, errors.Join(err, leader.Pause()))
	for _, lease := range known.Leases {
		for inUse := true; inUse; time.Sleep(100 * time.Millisecond) {
			storetest.Must(t, ctx.Err())
			attempt, cancel := context.WithTimeout(ctx, time.Second)
			r, err := raw.TimeToLive(attempt, lease.ID, clientv3.WithAttachedKeys())
			inUse = err != nil || len(r.Keys) > 0
			cancel()
		}
		if _, err := raw.Revoke(ctx, lease.ID); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			storetest.Must(t, err)
		}
	}

	rival := storetest.Over(t, etcd.New(raw))()
	if after := storetest.Queue(t, rival, "0", 1); !reflect.DeepEqual(after, before) {
		t.Errorf("the queue was %+v, and is %+v", before, after)
	}
	for _, lease := range held {
		storetest.Busy(t, rival, lease.Name())
		storetest.Must(t, lease.Err())
	}
	storetest.Must(t, errors.Join(leader.Resume(), rival.ForceUnlock(ctx, "0", before.Holders[0].ID)))
	waiter()
}

func TestOneServer(t *testing.T) {
	s := servers.Need(t, servers.Etcd, servers.Options{})
	raw, ctx := direct(t, s), t.Context()
	t.Run("a user's client stays open", func(t *testing.T) {
		storetest.Exercise(t, storetest.Over(t, etcd.New(raw)))
		storetest.Must(t, errOf(raw.Get(ctx, "x")))
	})
	t.Run("Disconnect leaves nothing running", func(t *testing.T) { storetest.DisconnectsCleanly(t, s) })
	t.Run("the contract over a user's client", func(t *testing.T) { storetest.Contract(t, etcd.New(raw)) })
	t.Run("excludes concurrency.Mutex", func(t *testing.T) {
		session, err := concurrency.NewSession(raw)
		storetest.Must(t, err)
		defer session.Close()
		storetest.Excludes(t, storetest.Open(t, s.URL()), func() (func() error, error) {
			m := concurrency.NewMutex(session, "anylock/x")
			return func() error { return m.Unlock(ctx) }, m.Lock(ctx)
		})
	})
	t.Run("a revoked lease is replaced", func(t *testing.T) {
		c := storetest.Open(t, s.URL()+"?ttl=4")
		held := storetest.Lock(t, c, "x")
		keys, err := raw.Get(ctx, "anylock/x/", clientv3.WithPrefix())
		storetest.Must(t, errors.Join(err, errOf(raw.Revoke(ctx, clientv3.LeaseID(keys.Kvs[0].Lease)))))
		storetest.Must(t, errOf(c.TryLock(ctx, "y")))
		<-held.Context().Done()
		storetest.Is(t, held.Err(), anylock.ErrLost)
	})
	t.Run("a waiter survives a compaction while it is cut off", func(t *testing.T) {
		link := storetest.Relay(t, s.Nodes[0].Addr)
		a, b := storetest.Open(t, s.URL()), storetest.Open(t, s.URLVia(link.Addr())+"?ttl=10m")
		defer b.Close()
		held, waiter := storetest.Lock(t, a, "x"), storetest.Begin(t, b, "x")
		storetest.Queue(t, a, "x", 1)
		time.Sleep(100 * time.Millisecond) // for its watch to start
		link.Refuse()
		storetest.Must(t, a.Unlock(ctx, held))
		now, err := raw.Put(ctx, "other", "")
		storetest.Must(t, errors.Join(err, errOf(raw.Compact(ctx, now.Header.Revision, clientv3.WithCompactPhysical()))))
		link.Heal()
		waiter()
	})
	t.Run("layout", func(t *testing.T) {
		storetest.Layout(t, s.URL(), func() (records [][]string) {
			all, err := raw.Get(ctx, "anylock/", clientv3.WithPrefix())
			storetest.Must(t, err)
			for _, kv := range all.Kvs {
				if records = append(records, []string{string(kv.Key), string(kv.Value)}); kv.Lease == 0 {
					t.Errorf("%s never expires", kv.Key)
				}
			}
			return records
		}, func(f []string) { storetest.Must(t, errOf(raw.Put(ctx, f[0], f[1]))) })
	})
}
