package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/redis"
)

func direct(t *testing.T, s *servers.Store, addr string) *goredis.Client {
	c := goredis.NewClient(&goredis.Options{Addr: addr, Username: s.User, Password: s.Password, TLSConfig: s.TLS()})
	t.Cleanup(func() { c.Close() })
	return c
}

// leastRights is in docs/backends/redis.md.
const leastRights = "~anylock:* &anylock:* -@all +eval +evalsha +time +exists +get +mget +set +del +pexpire +pexpireat +pttl " +
	"+zadd +zrem +zscore +zcount +zrange +zrangebyscore +zrevrangebyscore +hget +hset +hdel +publish +subscribe +ping +scan"

func TestSecure(t *testing.T) {
	for _, kind := range []servers.Kind{servers.Redis, servers.Valkey} {
		t.Run(string(kind), func(t *testing.T) {
			s := servers.Need(t, kind, servers.Options{TLS: true, Auth: true})
			admin := direct(t, s, s.Nodes[0].Addr)
			user := func(name, rules string) string {
				storetest.Must(t, admin.ACLSetUser(t.Context(), name, strings.Fields("on >secret "+rules)...).Err())
				return storetest.As(s, name, "secret")
			}
			storetest.Secure(t, s, user("least", leastRights))
			t.Run("without channels waiters poll", func(t *testing.T) {
				storetest.Exercise(t, storetest.ByURL(t, user("deaf", leastRights+" resetchannels")))
			})
			t.Run("without scripts", func(t *testing.T) {
				err := storetest.Refused(t, user("plain", leastRights+" -evalsha"), anylock.ErrDenied, "secret")
				if !strings.Contains(err.Error(), "evalsha") {
					t.Errorf("the error does not name the command: %v", err)
				}
			})
			t.Run("without a command", func(t *testing.T) {
				storetest.Refused(t, user("mute", leastRights+" -set"), anylock.ErrDenied, "secret")
			})
		})
	}
}

func TestIdleTimeoutOverTLS(t *testing.T) {
	s := servers.Need(t, servers.Redis, servers.Options{TLS: true, Settings: []string{"timeout 1"}})
	t.Run("a URL", func(t *testing.T) { storetest.SurvivesIdleTimeout(t, s.URL(), time.Second) })
	t.Run("a user's client with many connections", func(t *testing.T) {
		raw, ctx := direct(t, s, s.Nodes[0].Addr), storetest.Within(t)
		c := storetest.Over(t, redis.New(raw))(anylock.WithDefaultTTL(time.Minute))
		held := storetest.Lock(t, c, "x")
		var busy errgroup.Group
		for range 8 {
			busy.Go(func() error { return raw.Do(ctx, "wait", 1, 200).Err() })
		}
		storetest.Must(t, busy.Wait())
		time.Sleep(3 * time.Second)
		storetest.Must(t, c.Unlock(ctx, held))
	})
}

// eachCommand is a hook that sees what a client sends outside pipelines.
type eachCommand func(goredis.Cmder)

func (eachCommand) DialHook(next goredis.DialHook) goredis.DialHook { return next }
func (eachCommand) ProcessPipelineHook(next goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return next
}

func (see eachCommand) ProcessHook(next goredis.ProcessHook) goredis.ProcessHook {
	return func(ctx context.Context, cmd goredis.Cmder) error {
		see(cmd)
		return next(ctx, cmd)
	}
}

func TestSecureTopologies(t *testing.T) {
	for _, kind := range []servers.Kind{servers.RedisSentinel, servers.RedisCluster} {
		t.Run(string(kind), func(t *testing.T) {
			s := servers.Need(t, kind, servers.Options{TLS: true, Auth: true})
			storetest.Exercise(t, storetest.ByURL(t, s.URL()))
			storetest.Refused(t, storetest.As(s, s.User, "wrong-secret"), anylock.ErrDenied, "wrong-secret")
		})
	}
}

func TestOneServer(t *testing.T) {
	s := servers.Need(t, servers.Redis, servers.Options{})
	raw, ctx := direct(t, s, s.Nodes[0].Addr), t.Context()
	run := func(name string, test func(*testing.T)) {
		raw.FlushAll(ctx)
		t.Run(name, test)
	}
	run("a user's client stays open", func(t *testing.T) {
		storetest.Exercise(t, storetest.Over(t, redis.New(raw)))
		storetest.Must(t, raw.Ping(ctx).Err())
	})
	run("the contract over a user's client", func(t *testing.T) { storetest.Contract(t, redis.New(raw)) })
	run("a user's client without deadlines does not hang", func(t *testing.T) {
		patient := goredis.NewClient(&goredis.Options{Addr: s.Nodes[0].Addr, ReadTimeout: -1})
		defer patient.Close()
		c := storetest.Over(t, redis.New(patient))(anylock.WithTimeout(time.Second))
		held := storetest.Lock(t, c, "x")
		storetest.Must(t, s.Nodes[0].Pause())
		defer s.Nodes[0].Resume()
		storetest.Is(t, c.Unlock(ctx, held), anylock.ErrUnavailable)
	})
	run("scripts are loaded again", func(t *testing.T) {
		c := storetest.Open(t, s.URL())
		held := storetest.Lock(t, c, "x")
		storetest.Must(t, raw.ScriptFlush(ctx).Err())
		storetest.Must(t, c.Unlock(ctx, held))
	})
	run("a key that is no lock is in the way, and is left alone", func(t *testing.T) {
		raw.HSet(ctx, "anylock:x", "a", "b")
		c := storetest.Open(t, s.URL())
		storetest.Busy(t, c, "x")
		storetest.Is(t, c.ForceUnlock(ctx, "x", storetest.Queue(t, c, "x", 0).Holders[0].ID), anylock.ErrInvalid)
		storetest.Must(t, raw.HGet(ctx, "anylock:x", "a").Err())
	})
	run("Redisson's holder can be forced out, but not its successor", func(t *testing.T) {
		c := storetest.Open(t, s.URL())
		holds := func(thread string) string {
			raw.Del(ctx, "anylock:x")
			raw.HSet(ctx, "anylock:x", "6f1b0c5e-3a52-4c0e-9d57-0e6d1c9a7b11:"+thread, 1)
			raw.Expire(ctx, "anylock:x", time.Minute)
			return storetest.Queue(t, c, "x", 0).Holders[0].ID
		}
		first, second := holds("1"), holds("2")
		storetest.Is(t, c.ForceUnlock(ctx, "x", first), anylock.ErrNotHeld)
		storetest.Must(t, c.ForceUnlock(ctx, "x", second))
		storetest.Lock(t, c, "x")
	})
	run("Once is not fooled by a client-side cache", func(t *testing.T) {
		var clients [2]*anylock.Client
		for i := range clients {
			caching := goredis.NewClient(&goredis.Options{Addr: s.Nodes[0].Addr, Protocol: 3, ClientSideCacheConfig: &goredis.ClientSideCacheConfig{}})
			t.Cleanup(func() { caching.Close() })
			clients[i] = storetest.Over(t, redis.New(caching))()
		}
		for key := range 50 {
			var runs atomic.Int64
			var calls errgroup.Group
			for i := range 4 {
				calls.Go(func() error {
					_, _, err := clients[i%2].Once(ctx, fmt.Sprint(key), time.Minute, func(context.Context) ([]byte, error) {
						runs.Add(1)
						time.Sleep(2 * time.Millisecond)
						return nil, nil
					})
					return err
				})
			}
			if storetest.Must(t, calls.Wait()); runs.Load() != 1 {
				t.Fatalf("the function of key %d ran %d times", key, runs.Load())
			}
		}
	})
	run("a proxy that routes by the first key sends everything to one shard", func(t *testing.T) {
		watched := goredis.NewClient(&goredis.Options{Addr: s.Nodes[0].Addr})
		t.Cleanup(func() { watched.Close() })
		watched.AddHook(eachCommand(func(cmd goredis.Cmder) {
			if args := cmd.Args(); cmd.Name() == "get" || strings.HasPrefix(cmd.Name(), "eval") && args[3] != "anylock:=seq" {
				t.Errorf("%.80v would be routed by another key than the counter", args)
			}
		}))
		storetest.Exercise(t, storetest.Over(t, redis.New(watched)))
	})
	run("a full counter is an error", func(t *testing.T) {
		raw.Set(ctx, "anylock:=seq", int64(1)<<53, 0)
		storetest.Refused(t, s.URL(), anylock.ErrInvalid, "")
	})
	for _, key := range []string{"anylock:x", "anylock:=q{anylock:x}", "anylock:=e{anylock:x}", "anylock:=c{anylock:x}"} {
		run("eviction of "+key+" is reported", func(t *testing.T) {
			c := storetest.Open(t, s.URL(), anylock.WithDefaultTTL(2*time.Second))
			held := storetest.Lock(t, c, "x", anylock.Shared())
			raw.Del(ctx, key)
			<-held.Context().Done()
			storetest.Is(t, held.Err(), anylock.ErrLost)
			if next := storetest.Lock(t, c, "x"); next.Token() <= held.Token() {
				t.Errorf("token %d came after %d", next.Token(), held.Token())
			}
		})
	}
	run("layout", func(t *testing.T) {
		storetest.Layout(t, s.URL(), func() (records [][]string) {
			for _, key := range raw.Keys(ctx, "*").Val() {
				switch raw.Type(ctx, key).Val() {
				case "string":
					records = append(records, []string{"set", key, raw.Get(ctx, key).Val()})
				case "hash":
					for field, value := range raw.HGetAll(ctx, key).Val() {
						records = append(records, []string{"hset", key, field, value})
					}
				default:
					for _, z := range raw.ZRangeWithScores(ctx, key, 0, -1).Val() {
						records = append(records, []string{"zadd", key, fmt.Sprintf("%.0f", z.Score), fmt.Sprint(z.Member)})
					}
				}
				if raw.PTTL(ctx, key).Val() < 0 && key != "anylock:=seq" {
					t.Errorf("%s never expires", key)
				}
			}
			return records
		}, func(fields []string) {
			var args []any
			for _, f := range fields {
				args = append(args, f)
			}
			storetest.Must(t, raw.Do(ctx, args...).Err())
		})
	})
}

func TestCluster(t *testing.T) {
	s := servers.Need(t, servers.RedisCluster, servers.Options{})
	t.Run("a node's own URL says what to use", func(t *testing.T) {
		if err := storetest.Refused(t, "redis://"+s.Nodes[0].Addr, anylock.ErrInvalid, ""); !strings.Contains(err.Error(), "redis+cluster://") {
			t.Errorf("the error gives no advice: %v", err)
		}
	})
	t.Run("a user's client", func(t *testing.T) {
		raw := goredis.NewClusterClient(&goredis.ClusterOptions{Addrs: s.Addrs()})
		defer raw.Close()
		storetest.Exercise(t, storetest.Over(t, redis.New(raw)))
	})
	t.Run("a slot moves while its lock is held", func(t *testing.T) {
		a, b := storetest.Open(t, s.URL()), storetest.Open(t, s.URL())
		held := storetest.Lock(t, a, "moved")
		waiter := storetest.Begin(t, b, "moved")
		id := storetest.Queue(t, a, "moved", 1).Waiters[0].ID
		rival := storetest.Open(t, s.URL())
		moveSlot(t, s, "anylock:moved", func() {
			if _, err := rival.TryLock(t.Context(), "moved"); !errors.Is(err, anylock.ErrLocked) {
				storetest.Is(t, err, anylock.ErrUnavailable)
			}
		})
		storetest.Busy(t, rival, "moved")
		if storetest.Queue(t, a, "moved", 1).Waiters[0].ID != id {
			t.Error("the waiter lost its place")
		}
		storetest.Must(t, a.Unlock(t.Context(), held))
		if next := waiter(); next.Token() <= held.Token() {
			t.Errorf("token %d came after %d", next.Token(), held.Token())
		}
	})
}

// moveSlot moves a key's slot one key at a time, and calls between after each.
func moveSlot(t *testing.T, s *servers.Store, key string, between func()) {
	ctx := context.Background()
	var nodes []*goredis.Client
	for _, n := range s.Nodes {
		if c := direct(t, s, n.Addr); c.Exists(ctx, key).Val() == 1 {
			nodes = append([]*goredis.Client{c}, nodes...)
		} else {
			nodes = append(nodes, c)
		}
	}
	from, to := nodes[0], nodes[1]
	slot, target := from.ClusterKeySlot(ctx, key).Val(), to.ClusterMyID(ctx).Val()
	storetest.Must(t, to.Do(ctx, "cluster", "setslot", slot, "importing", from.ClusterMyID(ctx).Val()).Err())
	storetest.Must(t, from.Do(ctx, "cluster", "setslot", slot, "migrating", target).Err())
	host, port, _ := net.SplitHostPort(to.Options().Addr)
	for _, key := range from.ClusterGetKeysInSlot(ctx, int(slot), 100).Val() {
		storetest.Must(t, from.Migrate(ctx, host, port, key, 0, 5*time.Second).Err())
		between()
	}
	for _, c := range []*goredis.Client{to, from, nodes[2]} {
		storetest.Must(t, c.Do(ctx, "cluster", "setslot", slot, "node", target).Err())
	}
}
