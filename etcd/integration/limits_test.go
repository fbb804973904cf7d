package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/etcd"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

const noSpaceText = "database space exceeded"

func nothing(context.Context) ([]byte, error) { return nil, nil }

// lockAll takes locks at the same time, so that they travel in batches.
func lockAll(t *testing.T, c *anylock.Client, n int, opts ...anylock.Option) (held []*anylock.Lease) {
	var begun []func() *anylock.Lease
	for i := range n {
		begun = append(begun, storetest.Begin(t, c, fmt.Sprint("many", i), opts...))
	}
	for _, granted := range begun {
		held = append(held, granted())
	}
	return held
}

func unlockAll(t *testing.T, c *anylock.Client, held []*anylock.Lease) {
	errs := make([]error, len(held))
	var unlocking sync.WaitGroup
	for i, lease := range held {
		unlocking.Go(func() { errs[i] = c.Unlock(t.Context(), lease) })
	}
	unlocking.Wait()
	storetest.Must(t, errors.Join(errs...))
}

func countLeases(t *testing.T, raw *clientv3.Client) int {
	resp, err := raw.Leases(t.Context())
	storetest.Must(t, err)
	return len(resp.Leases)
}

// intercepted returns a client that shows each request to a function first, and fails
// the request with its error.
func intercepted(t *testing.T, s *servers.Store, see func(request any) error) *clientv3.Client {
	return direct(t, s, grpc.WithChainUnaryInterceptor(
		func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			if err := see(request); err != nil {
				return err
			}
			return invoke(ctx, method, request, reply, cc, opts...)
		}))
}

// needFullStore starts a store with a small quota. fill takes it over that, and empty
// does what an operator would then do.
func needFullStore(t *testing.T) (s *servers.Store, fill, empty func()) {
	s = servers.Need(t, servers.Etcd, servers.Options{Settings: []string{"--quota-backend-bytes=1000000"}})
	raw, ctx := direct(t, s), storetest.Within(t)
	fill = func() {
		// The second value is let in before the first counts, so the file ends up over the quota.
		for {
			_, err := raw.Put(ctx, "filler", strings.Repeat("x", 400_000))
			if err != nil {
				storetest.Is(t, err, rpctypes.ErrNoSpace)
				time.Sleep(200 * time.Millisecond) // for the server to commit them
				return
			}
		}
	}
	empty = func() {
		deleted, err := raw.Delete(ctx, "filler")
		storetest.Must(t, err)
		storetest.Must(t, errors.Join(errOf(raw.Compact(ctx, deleted.Header.Revision, clientv3.WithCompactPhysical())),
			errOf(raw.Defragment(ctx, s.Nodes[0].Addr)), errOf(raw.AlarmDisarm(ctx, &clientv3.AlarmMember{}))))
	}
	return s, fill, empty
}

func TestAStoreOverItsQuotaKeepsAndReleasesLocks(t *testing.T) {
	t.Parallel()
	s, fill, _ := needFullStore(t)
	a, b := storetest.Open(t, s.URL()+"?ttl=3"), storetest.Open(t, s.URL()+"?ttl=3")
	held, waiter := lockAll(t, a, 10), storetest.Begin(t, b, "many0")
	storetest.Queue(t, a, "many0", 1)
	fill()
	if _, err := b.TryLock(t.Context(), "new"); err == nil || !strings.Contains(err.Error(), noSpaceText) {
		t.Errorf("TryLock gave %v, want an error that gives the cause", err)
	}
	time.Sleep(held[0].TTL())
	storetest.Queue(t, a, "many0", 1)
	unlockAll(t, a, held)
	storetest.Must(t, b.Unlock(t.Context(), waiter()))
}

func TestALateReleaseOnAFullStoreSparesTheNextClaim(t *testing.T) {
	t.Parallel()
	s, fill, empty := needFullStore(t)
	var late atomic.Pointer[pb.DeleteRangeRequest]
	c := storetest.Over(t, etcd.New(intercepted(t, s, func(request any) error {
		if r, ok := request.(*pb.DeleteRangeRequest); ok && late.CompareAndSwap(nil, r) {
			return context.DeadlineExceeded
		}
		return nil
	})))()
	held := storetest.Lock(t, c, "x")
	fill()
	_ = c.Unlock(t.Context(), held) // which goes on in the background
	for ctx := storetest.Within(t); ; time.Sleep(20 * time.Millisecond) {
		status, err := c.Inspect(ctx, "x")
		if storetest.Must(t, err); len(status.Holders) == 0 {
			break
		}
	}
	empty()
	storetest.Lock(t, c, "x")
	if r := late.Load(); r != nil { // a later etcd takes a transaction that only deletes
		storetest.Must(t, errOf(direct(t, s).Delete(t.Context(), string(r.Key))))
	}
	storetest.Busy(t, storetest.Open(t, s.URL()), "x")
}

func TestElectionsOnAFullStore(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Etcd, servers.Options{Nodes: 3})
	ctx, raw := storetest.Within(t), direct(t, s)
	held := storetest.Lock(t, storetest.Open(t, s.URL()+"?ttl=8"), "x")
	storetest.Must(t, noSpace(t, s).Inject(ctx))
	// A full member fails the health check that s.Leader uses.
	find := func(leads bool) (*servers.Node, uint64) {
		for ; ; storetest.Must(t, ctx.Err()) {
			for _, n := range s.Nodes {
				if r, err := raw.Status(ctx, n.Addr); err == nil && (r.Leader == r.Header.MemberId) == leads {
					return n, r.Header.MemberId
				}
			}
		}
	}
	leader, _ := find(true)
	_, follower := find(false)
	storetest.Must(t, errOf(direct(t, &servers.Store{Nodes: []*servers.Node{leader}}).MoveLeader(ctx, follower)))
	time.Sleep(held.TTL())
	storetest.Must(t, held.Err())

	// A frozen leader may revoke the lease when it wakes, and no other can be had.
	leader, _ = find(true)
	storetest.Must(t, leader.Pause())
	defer leader.Resume() // or Close would wait for it
	select {
	case <-held.Context().Done():
	case <-time.After(held.TTL()):
		t.Error("a lease that a frozen leader knows still counts")
	}
}

func TestLowRequestLimits(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Etcd, servers.Options{Settings: []string{"--max-txn-ops=5", "--max-request-bytes=16000"}})
	raw, c := direct(t, s), storetest.Open(t, s.URL()+"?ttl=30")
	held := lockAll(t, c, 100, anylock.WithValue(make([]byte, 4096)))
	before, err := raw.Leases(t.Context())
	storetest.Must(t, errors.Join(err, s.Nodes[0].Restart(t.Context()))) // after which every key moves to a new lease
	for _, old := range before.Leases {
		for ctx := storetest.Within(t); ; time.Sleep(100 * time.Millisecond) {
			left, err := raw.TimeToLive(ctx, old.ID, clientv3.WithAttachedKeys())
			if storetest.Must(t, err); len(left.Keys) == 0 {
				break
			}
		}
	}
	ctx := storetest.Within(t)
	listed := 0
	for _, err := range storetest.Open(t, s.URL()).List(ctx, "") {
		storetest.Must(t, err)
		listed++
	}
	if listed != len(held) {
		t.Errorf("List gave %d locks, want %d", listed, len(held))
	}
	unlockAll(t, c, held)

	_, _, err = c.Once(ctx, "large", time.Hour, func(context.Context) ([]byte, error) { return make([]byte, 20_000), nil })
	storetest.Is(t, err, anylock.ErrInvalid)
}

func TestTheFewestOperationsInATransaction(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Etcd, servers.Options{Settings: []string{"--max-txn-ops=3"}})
	storetest.Exercise(t, storetest.ByURL(t, s.URL()))
	s = servers.Need(t, servers.Etcd, servers.Options{Settings: []string{"--max-txn-ops=2"}})
	_ = storetest.Refused(t, s.URL(), anylock.ErrInvalid, "")
}

// TestResultLeases keeps the process busy, so it does not run beside the tests that have a short TTL.
func TestResultLeases(t *testing.T) {
	s := servers.Need(t, servers.Etcd, servers.Options{})
	raw := direct(t, s)
	t.Run("are shared", func(t *testing.T) {
		c, keeps := storetest.Open(t, s.URL()), []time.Duration{time.Minute, time.Hour, 24 * time.Hour}
		const results = 300
		for i := range results {
			_, _, err := c.Once(storetest.Within(t), fmt.Sprint(i), keeps[i%len(keeps)], nothing)
			storetest.Must(t, err)
		}
		if n := countLeases(t, raw); n > results/10 {
			t.Errorf("%d results have %d leases", results, n)
		}
	})
	t.Run("are not shared by too many", func(t *testing.T) {
		c := storetest.Open(t, s.URL())
		var calls errgroup.Group
		calls.SetLimit(64)
		for i := range 2500 {
			calls.Go(func() error {
				_, _, err := c.Once(t.Context(), fmt.Sprint("many", i), 300*24*time.Hour, nothing)
				return err
			})
		}
		storetest.Must(t, errors.Join(calls.Wait(), c.Close()))
		results, err := raw.Get(t.Context(), "anylock/=r/=00omany", clientv3.WithPrefix())
		storetest.Must(t, err)
		leases := map[int64]bool{}
		for _, kv := range results.Kvs {
			leases[kv.Lease] = true
		}
		if len(leases) < 3 {
			t.Errorf("%d results have %d leases", len(results.Kvs), len(leases))
		}
	})
	t.Run("last for keep after a slow write", func(t *testing.T) {
		const keep = 3 * time.Second
		var slow atomic.Bool
		c := storetest.Over(t, etcd.New(intercepted(t, s, func(request any) error {
			if _, writes := request.(*pb.TxnRequest); writes && slow.Swap(false) {
				time.Sleep(keep)
			}
			return nil
		})))(anylock.WithTimeout(20 * time.Second))
		for _, want := range []bool{true, false} {
			_, ran, err := c.Once(storetest.Within(t), "slow", keep, func(context.Context) ([]byte, error) {
				slow.Store(true)
				return nil, nil
			})
			if storetest.Must(t, err); ran != want {
				t.Fatalf("Once says that it ran: %t, want %t", ran, want)
			}
			time.Sleep(keep * 2 / 3)
		}
	})
}

func TestADeniedName(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Etcd, servers.Options{Auth: true})
	admin, ctx := direct(t, s), storetest.Within(t)
	readWrite := clientv3.PermissionType(clientv3.PermReadWrite)
	storetest.Must(t, errors.Join(
		errOf(admin.RoleAdd(ctx, "some")),
		errOf(admin.RoleGrantPermission(ctx, "some", "anylock/=", "anylock/b", readWrite)),
		errOf(admin.UserAdd(ctx, "some", "secret")),
		errOf(admin.UserGrantRole(ctx, "some", "some"))))
	t.Run("fails no other in its batch", func(t *testing.T) {
		conn, err := etcd.New(direct(t, &servers.Store{Nodes: s.Nodes, User: "some", Password: "secret"})).
			Connect(backend.Settings{Namespace: "anylock", TTL: time.Minute, Timeout: 20 * time.Second})
		storetest.Must(t, err)
		defer conn.Close(ctx)
		errs := make([]error, 2)
		storetest.Must(t, conn.Inspect(ctx, []string{"allowed", "denied"}, func(i int, _ []backend.Entry, err error) { errs[i] = err }))
		storetest.Must(t, errs[0])
		storetest.Is(t, conn.Classify(errs[1]), anylock.ErrDenied)
	})
	t.Run("costs no lease", func(t *testing.T) {
		c := storetest.Open(t, storetest.As(s, "some", "secret"))
		for i := range 20 {
			storetest.Is(t, errOf(c.TryLock(ctx, fmt.Sprint("denied", i))), anylock.ErrDenied)
		}
		if n := countLeases(t, admin); n > 1 {
			t.Errorf("the client has %d leases", n)
		}
	})
}
