package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/zookeeper"
)

func connect(t *testing.T, config zookeeper.Config) backend.Conn {
	conn, err := zookeeper.New(config).Connect(backend.Settings{Namespace: "anylock", TTL: time.Minute, Timeout: 20 * time.Second})
	storetest.Must(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_ = conn.Close(ctx)
	})
	return conn
}

var lastClaim atomic.Int64

func newClaims(prefix string, n int) (claims []backend.Claim) {
	for range n {
		number := lastClaim.Add(1)
		cl := storetest.FixtureClaim(fmt.Sprint(prefix, number), "0", 1)
		cl.ID = fmt.Sprintf("%032x", number)
		claims = append(claims, cl)
	}
	return claims
}

// acquire returns n granted claims, which it sends in one batch.
func acquire(ctx context.Context, t *testing.T, conn backend.Conn, prefix string, n int) []backend.Claim {
	claims, errs := newClaims(prefix, n), make([]error, n)
	storetest.Must(t, conn.Acquire(ctx, claims, func(i int, s backend.Standing, err error) { claims[i].Seq, claims[i].Ref, errs[i] = s.Seq, s.Ref, err }))
	storetest.Must(t, errors.Join(errs...))
	return claims
}

// checkSessions fails if a session's claims are too long for the transaction that will
// end it. It returns the number of claims.
func checkSessions(t *testing.T, raw *zk.Conn, root string) (claims int) {
	bytes := map[int64]int{}
	locks, _, err := raw.Children(root)
	storetest.Must(t, err)
	for _, lock := range locks {
		children, _, _ := raw.Children(root + "/" + lock) // an idle lock may have gone
		for _, child := range children {
			path := root + "/" + lock + "/" + child
			if there, stat, _ := raw.Exists(path); there && stat.EphemeralOwner != 0 {
				bytes[stat.EphemeralOwner] += 4 + len(path)
				claims++
			}
		}
	}
	for session, n := range bytes {
		if n >= 1<<20 {
			t.Errorf("session %x has %d bytes of paths", session, n)
		}
	}
	return claims
}

func TestLimits(t *testing.T) {
	s := servers.Need(t, servers.ZooKeeper, servers.Options{})
	raw := direct(t, s)
	// Under so long a chroot, about 30 claims fill a session.
	longChroot := func(letter string) string { return "/" + strings.Repeat(letter, 32_000) }

	t.Run("many locks spread over sessions, which end when they are empty", func(t *testing.T) {
		link, ctx := storetest.Relay(t, s.Nodes[0].Addr), t.Context()
		c, rival := storetest.Open(t, s.URLVia(link.Addr())+"?ttl=8"), storetest.Open(t, s.URL())
		var begun []func() *anylock.Lease
		for i := range 1400 {
			begun = append(begun, storetest.Begin(t, c, fmt.Sprintf("%s%04d", strings.Repeat("/", 508), i)))
		}
		var held []*anylock.Lease
		for _, granted := range begun {
			held = append(held, granted())
		}
		if n := checkSessions(t, raw, "/anylock"); n != len(held) {
			t.Fatalf("the server has %d claims, want %d", n, len(held))
		}

		// A long name now finds room only on the last session.
		long := strings.Repeat("/", 512)
		ahead, waiter := storetest.Lock(t, rival, long), storetest.Begin(t, c, long)
		storetest.Queue(t, rival, long, 1)
		time.Sleep(held[0].TTL())
		storetest.Must(t, rival.Unlock(ctx, ahead))
		held = append(held, waiter())
		storetest.Must(t, held[len(held)-1].SetValue(ctx, []byte("v")))
		for _, want := range []bool{true, false} {
			_, ran, err := c.Once(ctx, long, time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
			if storetest.Must(t, err); ran != want {
				t.Errorf("Once says that it ran: %t, want %t", ran, want)
			}
		}
		listed := 0
		for _, err := range rival.List(ctx, "") { // the names come in one reply, of over 2 MB
			storetest.Must(t, err)
			listed++
		}
		if listed != len(held) {
			t.Errorf("List gave %d locks, want %d", listed, len(held))
		}

		var unlocking errgroup.Group
		for _, lease := range held {
			unlocking.Go(func() error { return c.Unlock(ctx, lease) })
		}
		storetest.Must(t, unlocking.Wait())
		for ctx := storetest.Within(t); link.Connections() > 1; time.Sleep(50 * time.Millisecond) {
			storetest.Must(t, ctx.Err())
		}
	})
	t.Run("a create that has no answer takes up room", func(t *testing.T) {
		link, ctx, chroot := storetest.Relay(t, s.Nodes[0].Addr), storetest.Within(t), longChroot("u")
		conn := connect(t, zookeeper.Config{Servers: []string{link.Addr()}, Chroot: chroot})
		// The locks' own znodes are made first, so that the claims are the next to be sent.
		unanswered := acquire(ctx, t, conn, "x", 20)
		storetest.Must(t, conn.Release(ctx, unanswered, func(int, bool, error) {}))
		link.DropReplies()
		brief, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = conn.Acquire(brief, unanswered, func(int, backend.Standing, error) {})
		link.Heal()
		for conn.Ping(ctx) != nil {
			storetest.Must(t, ctx.Err())
		}
		acquire(ctx, t, conn, "y", 30)
		if n := checkSessions(t, raw, chroot+"/anylock"); n != 50 {
			t.Errorf("the server has %d claims, want 50", n)
		}
	})
	t.Run("a client whose sessions are full is refused", func(t *testing.T) {
		link, ctx, chroot := storetest.Relay(t, s.Nodes[0].Addr), storetest.Within(t), longChroot("f")
		conn := connect(t, zookeeper.Config{Servers: []string{link.Addr()}, Chroot: chroot})
		first := acquire(ctx, t, conn, "first", 1)
		var refusal error
		for sent := 0; refusal == nil && sent < 1100; sent += 16 {
			// Waiters take up as much room as holders, and cost the server less.
			claims, errs := newClaims("", 16), make([]error, 16)
			for i := range claims {
				claims[i].Name, claims[i].NoWait = fmt.Sprint(i), true
			}
			err := conn.Acquire(storetest.Within(t), claims, func(i int, _ backend.Standing, err error) { errs[i] = err })
			refusal = errors.Join(append(errs, err)...)
		}
		storetest.Is(t, conn.Classify(refusal), anylock.ErrInvalid)
		if n := link.Connections(); n != 32 {
			t.Errorf("the client has %d connections, want 32", n)
		}
		storetest.Must(t, conn.Release(storetest.Within(t), first, func(int, bool, error) {}))
		acquire(storetest.Within(t), t, conn, "next", 1)
	})
}

func TestQuota(t *testing.T) {
	s := servers.Need(t, servers.ZooKeeper, servers.Options{Settings: []string{"enforceQuota=true"}})
	raw, c := direct(t, s), storetest.Open(t, s.URL()+"?ttl=2")
	held := storetest.Lock(t, c, "held", anylock.Shared())
	storetest.Must(t, errors.Join(
		errOf(raw.Create("/zookeeper/quota/anylock", nil, 0, anyone)),
		errOf(raw.Create("/zookeeper/quota/anylock/zookeeper_limits", []byte("count=-1,bytes=-1;countHardLimit=1"), 0, anyone)),
		errOf(raw.Create("/zookeeper/quota/anylock/zookeeper_stats", []byte("count=0,bytes=0"), 0, anyone))))
	for _, name := range []string{"held", "new"} {
		_, err := c.TryLock(t.Context(), name, anylock.Shared())
		if storetest.Is(t, err, anylock.ErrUnavailable); !strings.Contains(err.Error(), "quota exceeded") {
			t.Errorf("the error does not give the cause: %v", err)
		}
	}
	time.Sleep(held.TTL())
	storetest.Must(t, c.Unlock(t.Context(), held))
}
