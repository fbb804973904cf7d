package integration

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/redlock"
)

func TestSecure(t *testing.T) {
	s := servers.Need(t, servers.RedLock, servers.Options{TLS: true, Auth: true})
	storetest.Secure(t, s, s.URL()) // the rights are those of the redis driver
}

func TestThreeServers(t *testing.T) {
	s := servers.Need(t, servers.RedLock, servers.Options{})
	addrs, ctx := s.Addrs(), t.Context()
	var clients []*redis.Client
	for _, addr := range addrs {
		clients = append(clients, redis.NewClient(&redis.Options{Addr: addr}))
		defer clients[len(clients)-1].Close()
	}
	t.Run("a user's clients", func(t *testing.T) { storetest.Exercise(t, storetest.Over(t, redlock.New(clients))) })

	t.Run("the contract over a user's clients", func(t *testing.T) { storetest.Contract(t, redlock.New(clients)) })

	t.Run("servers must be independent", func(t *testing.T) {
		alias := storetest.Relay(t, addrs[0])
		for _, hosts := range [][]string{addrs[:2], {addrs[0], addrs[1], addrs[0]}, {addrs[0], addrs[1], alias.Addr()}} {
			storetest.Refused(t, s.URLVia(hosts...), anylock.ErrInvalid, "")
			storetest.Refused(t, s.URLVia(hosts...)+"?connect=lazy", anylock.ErrInvalid, "")
		}
	})

	t.Run("a silent server is not waited for", func(t *testing.T) {
		// With this timeout, a call that waited for it would outlast the test.
		c := storetest.Open(t, s.URL(), anylock.WithTimeout(time.Hour))
		storetest.Must(t, s.Nodes[0].Pause())
		defer s.Nodes[0].Resume()
		ctx := storetest.Within(t)
		for range 1000 { // and so would these, if each gave it a moment
			lease, err := c.Lock(ctx, "silent")
			storetest.Must(t, errors.Join(err, c.Unlock(ctx, lease)))
		}
	})

	t.Run("tokens rise when one server's counter is ahead", func(t *testing.T) {
		c := storetest.Open(t, s.URL(), anylock.WithNamespace("ahead"))
		clients[0].Set(ctx, "ahead:=seq", time.Now().Add(time.Hour).UnixMicro(), 0)
		var last int64
		for _, absent := range []*servers.Node{s.Nodes[2], s.Nodes[0], s.Nodes[1]} {
			storetest.Must(t, absent.Pause())
			lease, err := c.Lock(storetest.Within(t), "x")
			storetest.Must(t, errors.Join(err, c.Unlock(ctx, lease), absent.Resume()))
			if lease.Token() <= last {
				t.Errorf("token %d came after %d", lease.Token(), last)
			}
			last = lease.Token()
		}
	})

	t.Run("a result on a minority does not hide a later one", func(t *testing.T) {
		const key = "anylock:=r{anylock:=00ok}" // this pins the layout too
		c := storetest.Open(t, s.URL())
		for stale := range clients {
			for i, client := range clients {
				stored := "10 later one"
				if i == stale {
					stored = "9 earlier"
				}
				storetest.Must(t, client.Set(ctx, key, stored, time.Minute).Err())
			}
			for range 20 { // so that each server is among the first to answer
				result, ran, err := c.Once(ctx, "k", time.Minute, func(context.Context) ([]byte, error) { return nil, nil })
				if string(result) != "later one" || ran || err != nil {
					t.Fatalf("Once gave %q, %t, %v", result, ran, err)
				}
			}
		}
	})

	t.Run("a holder that has lost its majority leaves no result", func(t *testing.T) {
		c := storetest.Open(t, s.URL(), anylock.WithNamespace("lost"), anylock.WithDefaultTTL(time.Hour))
		_, _, err := c.Once(ctx, "k", time.Minute, func(context.Context) ([]byte, error) {
			for _, client := range clients[:2] {
				for within := storetest.Within(t); client.Del(within, "lost:=00ok").Val() == 0; { // its vote may come late
					storetest.Must(t, within.Err())
				}
			}
			return []byte("late"), nil
		})
		storetest.Is(t, errors.Join(err, c.Close()), anylock.ErrUnrecorded)
		if results := clients[2].Keys(ctx, "lost:=r*").Val(); len(results) > 0 {
			t.Errorf("the third server has %q", results)
		}
	})

	t.Run("a write that reaches a server after Forget does not bring the result back", func(t *testing.T) {
		link := storetest.Relay(t, addrs[2])
		writer := storetest.Open(t, s.URLVia(addrs[0], addrs[1], link.Addr()), anylock.WithNamespace("late"), anylock.WithTimeout(time.Minute))
		forgetter := storetest.Open(t, s.URL(), anylock.WithNamespace("late"))
		record := func(key string) error {
			_, _, err := writer.Once(ctx, key, time.Minute, func(context.Context) ([]byte, error) { return nil, nil })
			return err
		}
		catchUp := func(name string) { // A server gets a client's requests in order.
			storetest.Lock(t, writer, name)
			storetest.Eventually(t, "the third server has caught up", func() bool { return clients[2].Exists(ctx, "late:"+name).Val() == 1 })
		}
		storetest.Must(t, record("loads the scripts"))
		catchUp("before")
		link.Silence()
		storetest.Must(t, errors.Join(record("k"), forgetter.Forget(ctx, "k")))
		storetest.Eventually(t, "the key is free on the third server", func() bool { return clients[2].Exists(ctx, "late:=00ok").Val() == 0 })
		link.Heal()
		catchUp("after")
		if results := clients[2].Keys(ctx, "late:=r{late:=00ok}").Val(); len(results) > 0 {
			t.Errorf("the third server has %q", results)
		}
	})

	t.Run("a slower server is asked whether a claim is gone", func(t *testing.T) {
		// The claim waits on the first server only, and the third answers last.
		link := storetest.Relay(t, addrs[2])
		slow := redis.NewClient(&redis.Options{Addr: link.Addr()})
		defer slow.Close()
		conn, err := redlock.New([]*redis.Client{clients[0], clients[1], slow}).Connect(backend.Settings{Namespace: "slower", Timeout: time.Minute})
		storetest.Must(t, err)
		defer conn.Close(ctx)
		claim := storetest.FixtureClaim("x", "a", 1)
		storetest.Must(t, conn.Ping(storetest.Within(t)))
		storetest.Must(t, errors.Join(
			clients[0].Set(ctx, "slower:x", "another holder", time.Minute).Err(),
			clients[0].ZAdd(ctx, "slower:=q{slower:x}", redis.Z{Member: claim.ID, Score: 1}).Err(),
			clients[0].ZAdd(ctx, "slower:=e{slower:x}", redis.Z{Member: claim.ID, Score: float64(time.Now().Add(time.Minute).UnixMilli())}).Err(),
			clients[0].HSet(ctx, "slower:=c{slower:x}", claim.ID, "0 0 anylock 1 1 60000 0 0 ").Err()))
		link.Delay(2 * time.Millisecond)
		storetest.Must(t, conn.Check(storetest.Within(t), []backend.Claim{claim}, func(_ int, s backend.Standing, err error) {
			if s.State != backend.Absent || err != nil {
				t.Errorf("Check gave the state %d and %v", s.State, err)
			}
		}))
	})

	t.Run("many batches of waiters all take their tickets to a slower server", func(t *testing.T) {
		const batches, ahead = 16, 1 << 52
		link := storetest.Relay(t, addrs[2])
		conn := storetest.Connect(t, storetest.Backend(t, s.URLVia(addrs[0], addrs[1], link.Addr())), "tickets")
		// Every lock is held. On two servers it also has a waiter, so those give a later ticket.
		var all [][]backend.Claim
		for b := range batches {
			all = append(all, storetest.FullBatch(strconv.Itoa(b)))
		}
		for n, client := range clients {
			pipe := client.Pipeline()
			for _, cl := range slices.Concat(all...) {
				key := "tickets:" + cl.Name
				if pipe.Set(ctx, key, "another holder", time.Minute); n < 2 {
					pipe.ZAdd(ctx, "tickets:=q{"+key+"}", redis.Z{Member: "a", Score: ahead})
					pipe.ZAdd(ctx, "tickets:=e{"+key+"}", redis.Z{Member: "a", Score: float64(time.Now().Add(time.Minute).UnixMilli())})
					pipe.HSet(ctx, "tickets:=c{"+key+"}", "a", "0 0 anylock 1 1 60000 0 0 ")
				}
			}
			_, err := pipe.Exec(ctx)
			storetest.Must(t, err)
		}
		link.Silence()
		for _, claims := range all {
			storetest.Acquire(t, conn, claims)
		}
		link.Heal()
		for _, cl := range slices.Concat(all...) {
			storetest.Eventually(t, "the third server has the others' ticket", func() bool {
				return clients[2].ZScore(ctx, "tickets:=q{tickets:"+cl.Name+"}", cl.ID).Val() == ahead+1
			})
		}
	})

	t.Run("majorities do not admit too many permits", func(t *testing.T) {
		closed := servers.Addresses(t, 1)[0]
		for i := range addrs { // each client reaches a different two
			hosts := strings.Replace(strings.Join(addrs, ","), addrs[i], closed, 1)
			_, err := storetest.Open(t, s.URLVia(hosts)).TryLock(ctx, "permits", anylock.Permits(2))
			if i < 2 {
				storetest.Must(t, err)
			} else {
				storetest.Is(t, err, anylock.ErrLocked)
			}
		}
	})
}

func TestAServerThatWasDownGetsTheReleasesThatItMissed(t *testing.T) {
	s := servers.Need(t, servers.RedLock, servers.Options{})
	c, ctx := storetest.Open(t, s.URL()+"?ttl=1h"), storetest.Within(t)
	for _, n := range s.Nodes {
		held := storetest.Lock(t, c, "x")
		storetest.Must(t, errors.Join(n.Stop(ctx), c.Unlock(ctx, held)))
		time.Sleep(100 * time.Millisecond) // Unlock does not wait for its request to that server to fail
		storetest.Must(t, n.Restart(ctx))
	}
	storetest.Lock(t, c, "x")
}

func TestMinUptimeKeepsExclusionOverAnEmptyRestart(t *testing.T) {
	s := servers.Need(t, servers.RedLock, servers.Options{})
	url := s.URL() + "?min_uptime=3s&ttl=3s"
	a, b := storetest.Open(t, url), storetest.Open(t, url)
	held := storetest.Lock(t, a, "x")
	_, err := a.TryLock(t.Context(), "y", anylock.WithTTL(time.Minute))
	storetest.Is(t, err, anylock.ErrInvalid)

	wipe := storetest.Wipe("", s, storetest.Nodes(s.Nodes[:2]...))
	storetest.Must(t, errors.Join(wipe.Inject(t.Context()), wipe.Heal(t.Context())))
	storetest.Lock(t, b, "x")
	storetest.Is(t, held.Err(), anylock.ErrLost)
}
