package integration

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/zookeeper"
)

var anyone = zk.WorldACL(zk.PermAll)

func direct(t *testing.T, s *servers.Store) *zk.Conn {
	c, _, err := zk.Connect(s.Addrs(), time.Minute, zk.WithLogger(log.New(io.Discard, "", 0)),
		zk.WithDialer(func(network, address string, _ time.Duration) (net.Conn, error) {
			if s.TLS() == nil {
				return net.Dial(network, address)
			}
			return tls.Dial(network, address, s.TLS())
		}))
	storetest.Must(t, err)
	t.Cleanup(c.Close)
	return c
}

func errOf[T any](_ T, err error) error { return err }

func TestSecure(t *testing.T) {
	s := servers.Need(t, servers.ZooKeeper, servers.Options{TLS: true, Auth: true})
	raw := direct(t, s)
	const least = zk.PermCreate | zk.PermDelete | zk.PermRead | zk.PermWrite
	storetest.Must(t, errors.Join(
		errOf(raw.Create("/anylock", nil, 0, append(zk.DigestACL(least, "least", "secret"), zk.DigestACL(zk.PermAll, s.User, s.Password)...))),
		errOf(raw.SetACL("/", zk.WorldACL(zk.PermRead), -1))))
	storetest.Secure(t, s, storetest.As(s, "least", "secret"))
}

func TestRequiredLogin(t *testing.T) {
	s := servers.Need(t, servers.ZooKeeper, servers.Options{Auth: true, Settings: []string{"enforce.auth.enabled=true", "enforce.auth.schemes=digest"}})
	storetest.Lock(t, storetest.Open(t, s.URL()), "x")
	_ = storetest.Refused(t, "zk://"+s.Nodes[0].Addr, anylock.ErrDenied, "")
}

func TestOneServer(t *testing.T) {
	s := servers.Need(t, servers.ZooKeeper, servers.Options{})
	raw, addr := direct(t, s), s.Nodes[0].Addr
	t.Run("layout", func(t *testing.T) {
		var walk func(path string) [][]string
		walk = func(path string) [][]string {
			data, stat, err := raw.Get(path)
			children, _, _ := raw.Children(path)
			if err != nil || strings.HasSuffix(path, "/=00ok") && !strings.Contains(path, "/=r/") && !strings.Contains(path, "/=x/") {
				return nil // that lock is idle, and about to go
			}
			records := [][]string{{path, string(data)}}
			if strings.Contains(path, "-lock-") && stat.EphemeralOwner == 0 {
				t.Errorf("%s is not ephemeral", path)
			}
			for _, child := range children {
				records = append(records, walk(path+"/"+child)...)
			}
			return records
		}
		storetest.Layout(t, s.URL(), func() [][]string { return walk("/anylock") }, func(f []string) {
			var flags int32
			if prefix, _, claim := strings.Cut(f[0], "-lock-"); claim {
				f[0], flags = prefix+"-lock-", zk.FlagEphemeralSequential
			}
			storetest.Must(t, errOf(raw.Create(f[0], []byte(f[1]), flags, anyone)))
		})
	})
	t.Run("a result that crosses a sweep is swept", func(t *testing.T) { storetest.SweepsAResultThatCrossesASweep(t, s) })
	t.Run("Disconnect leaves nothing running", func(t *testing.T) {
		storetest.Must(t, errOf(raw.Sync("/"))) // Its goroutines start when it has connected.
		storetest.DisconnectsCleanly(t, s)
	})
	t.Run("a release does not wait behind unanswered reads", func(t *testing.T) {
		route := storetest.Relay(t, addr)
		conn, held := storetest.Connect(t, storetest.Backend(t, s.URLVia(route.Addr())), "flood"), storetest.Claims("x")
		storetest.Acquire(t, conn, held)
		route.DropReplies()
		storetest.Flood(t, 16, func(ctx context.Context, i int) {
			storetest.Call(ctx, conn.Check, storetest.FullBatch(strconv.Itoa(i)))
		})
		storetest.Flood(t, 1, func(ctx context.Context, _ int) { storetest.Call(ctx, conn.Release, held) })
		next, err := storetest.Open(t, s.URL()+"?namespace=flood").TryLockTimeout(t.Context(), "x", 5*time.Second)
		if next == nil {
			t.Errorf("the release did not reach the server: %v", err)
		}
	})
	t.Run("a chroot, and a host that is down", func(t *testing.T) {
		hosts := []string{servers.Addresses(t, 1)[0], addr}
		storetest.Exercise(t, storetest.Over(t, zookeeper.New(zookeeper.Config{Servers: hosts, Chroot: "/a/b"})))
		if there, _, _ := raw.Exists("/a/b/anylock"); !there {
			t.Error("the namespace is not under the chroot")
		}
	})
	t.Run("a session follows its host to a new address", func(t *testing.T) {
		old := storetest.Relay(t, addr)
		var address atomic.Pointer[string]
		address.Store(new(old.Addr()))
		c := storetest.Over(t, zookeeper.New(zookeeper.Config{Servers: []string{"zk.invalid:2181"},
			Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, *address.Load())
			}}))()
		held := storetest.Lock(t, c, "moved")
		address.Store(&addr)
		old.Close()
		storetest.Lock(t, c, "after the move")
		storetest.Busy(t, storetest.Open(t, s.URL()), "moved")
		storetest.Must(t, errors.Join(held.Err(), c.Close()))
	})
	t.Run("a request that the server overlooks is answered", func(t *testing.T) { testOverlookedRequest(t, addr) })
	t.Run("watches outlast reconnections", func(t *testing.T) { testReconnectWithWatches(t, s) })
	t.Run("a session outlasts a connection that breaks during its login", func(t *testing.T) { testBreakDuringLogin(t, addr) })
	accounts := func(t *testing.T, namespace string, acl ...[]zk.ACL) (a, b *anylock.Client) {
		storetest.Must(t, errOf(raw.Create("/"+namespace, nil, 0, slices.Concat(acl...))))
		return storetest.Open(t, storetest.As(s, "a", "1")+"?namespace="+namespace), storetest.Open(t, storetest.As(s, "b", "2")+"?namespace="+namespace)
	}
	const noAdmin = zk.PermAll &^ zk.PermAdmin
	nothing := func(context.Context) ([]byte, error) { return nil, nil }
	for name, acl := range map[string][][]zk.ACL{
		"two-admins":    {zk.DigestACL(zk.PermAll, "a", "1"), zk.DigestACL(zk.PermAll, "b", "2")},
		"digest-and-ip": {zk.DigestACL(noAdmin, "a", "1"), {{Perms: noAdmin, Scheme: "ip", ID: "127.0.0.1"}}},
	} {
		t.Run("accounts share a namespace with "+name, func(t *testing.T) {
			a, b := accounts(t, name, acl...)
			storetest.Lock(t, a, "x")
			storetest.Busy(t, b, "x")
			for i, c := range []*anylock.Client{a, b} {
				_, ran, err := c.Once(t.Context(), "k", time.Hour, nothing)
				if storetest.Must(t, err); ran != (i == 0) {
					t.Errorf("call %d of Once says that it ran: %t", i, ran)
				}
			}
		})
	}
	t.Run("an account that cannot record its work is told why, and does none", func(t *testing.T) {
		a, b := accounts(t, "no-admins", zk.DigestACL(noAdmin, "a", "1"), zk.DigestACL(noAdmin, "b", "2"), zk.WorldACL(zk.PermRead))
		_, _, err := a.Once(t.Context(), "first", time.Hour, nothing)
		storetest.Must(t, err)
		_, ran, err := b.Once(t.Context(), "second", time.Hour, nothing)
		if storetest.Is(t, err, anylock.ErrDenied); ran || !strings.Contains(err.Error(), "admin right") {
			t.Errorf("Once says that it ran: %t, and gives %v", ran, err)
		}
	})
	t.Run("an empty namespace leaves the server's own znode alone", func(t *testing.T) {
		c := storetest.Open(t, s.URL()+"?namespace=")
		storetest.Lock(t, c, "zookeeper")
		storetest.Queue(t, c, "zookeeper", 0)
	})
	t.Run("the TTL is the server's", func(t *testing.T) {
		if ttl := storetest.Lock(t, storetest.Open(t, s.URL()+"?ttl=1h"), "ttl").TTL(); ttl != 40*time.Second {
			t.Errorf("the TTL is %v, and the server's longest is 40s", ttl)
		}
	})
	t.Run("excludes zk.Lock", func(t *testing.T) {
		storetest.Excludes(t, storetest.Open(t, s.URL()), func() (func() error, error) {
			l := zk.NewLock(raw, "/anylock/x", anyone)
			return l.Unlock, l.Lock()
		})
	})
	t.Run("order survives a sequence that wraps", func(t *testing.T) {
		// To the next claim, a holder with a high sequence looks like one from before a wrap.
		storetest.Must(t, errOf(raw.Create("/anylock/wrap", nil, 0, anyone)))
		older, newer := "/anylock/wrap/_c_a-lock-2147483646", "/anylock/wrap/_c_b-lock--2147483648"
		storetest.Must(t, errors.Join(errOf(raw.Create(older, nil, 0, anyone)), errOf(raw.Create(newer, nil, 0, anyone))))
		c := storetest.Open(t, s.URL())
		_, err := c.TryLockTimeout(t.Context(), "wrap", 200*time.Millisecond)
		storetest.Is(t, err, anylock.ErrLocked)
		if s := storetest.Queue(t, c, "wrap", 1); s.Holders[0].ID != "a" {
			t.Errorf("the holder is %q", s.Holders[0].ID)
		}
	})
	t.Run("waits that time out leave one watch", func(t *testing.T) {
		a, b := storetest.Open(t, s.URL()), storetest.Open(t, s.URL())
		storetest.Lock(t, a, "watched")
		before := runtime.NumGoroutine()
		for range 100 {
			_, err := b.TryLockTimeout(t.Context(), "watched", 10*time.Millisecond)
			storetest.Is(t, err, anylock.ErrLocked)
		}
		if grown := runtime.NumGoroutine() - before; grown > 20 { // each watch has one
			t.Errorf("%d more goroutines", grown)
		}
	})
	t.Run("a slow reply does not shorten a result's keep", func(t *testing.T) {
		link := storetest.Relay(t, addr)
		const keep = time.Second
		conn, ctx := connect(t, zookeeper.Config{Servers: []string{link.Addr()}}), storetest.Within(t)
		storetest.Must(t, conn.Ping(ctx))
		link.Delay(keep / 2)
		held := acquire(ctx, t, conn, "slow", 1)[0]
		link.Delay(0)
		storetest.Must(t, errOf(conn.Remember(ctx, held, nil, keep)))
		stored := time.Now()
		data, stat, err := raw.Get("/anylock/=r/" + held.Name)
		storetest.Must(t, err)
		if layout.Expired(data, time.UnixMilli(stat.Mtime).Add(keep)) || !layout.Expired(data, stored.Add(3*keep)) {
			t.Errorf("a result that was stored at %d for %v is %q", stat.Mtime, keep, data)
		}
	})
	t.Run("a client recovers from a wiped ensemble", func(t *testing.T) {
		c := storetest.Open(t, s.URL()+"?ttl=1")
		storetest.Lock(t, c, "wiped")
		wipe := storetest.Wipe("", s, storetest.Nodes(s.Nodes...))
		storetest.Must(t, errors.Join(wipe.Inject(t.Context()), wipe.Heal(t.Context())))
		storetest.Lock(t, c, "wiped")
	})
}
