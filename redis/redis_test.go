package redis_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/servers"
	"github.com/anylock/anylock/internal/storetest"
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
	run("a key of another type is a holder, and is left alone", func(t *testing.T) {
		raw.HSet(ctx, "anylock:x", "a", "b")
		c := storetest.Open(t, s.URL())
		storetest.Busy(t, c, "x")
		storetest.Is(t, c.ForceUnlock(ctx, "x", storetest.Queue(t, c, "x", 0).Holders[0].ID), anylock.ErrNotHeld)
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

func TestReplicasKeepAGrantOverAFailover(t *testing.T) {
	s := servers.Need(t, servers.RedisSentinel, servers.Options{})
	ctx := storetest.Within(t)
	c := storetest.Open(t, s.URL()+"&replicas=1", anylock.WithDefaultTTL(time.Minute), anylock.WithTimeout(2*time.Second))
	held := storetest.Lock(t, c, "before")
	storetest.Must(t, stallReplication(ctx, s))
	_, err := c.TryLock(ctx, "unacknowledged")
	storetest.Is(t, err, anylock.ErrUnavailable)

	other := storetest.Open(t, s.URL()+"&replicas=1")
	primary, err := s.Leader(ctx)
	storetest.Must(t, errors.Join(err, primary.Kill()))
	storetest.Lock(t, other, "unacknowledged")
	storetest.Busy(t, other, "before")
	storetest.Must(t, held.Err())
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
