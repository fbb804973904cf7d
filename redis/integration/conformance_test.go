package integration

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	_ "github.com/anylock/anylock/redis"
)

func init() { logging.Disable() }

func store(t *testing.T, name string, s *servers.Store, faults ...conformance.Fault) conformance.Store {
	store := storetest.Store(name, s, slices.Concat(faults, storetest.RedisRefusals(t, s), []conformance.Fault{storetest.Restart(s)})...)
	store.Capacity = 100_000
	return store
}

func single(name string, kind servers.Kind) func(*testing.T) conformance.Store {
	return func(t *testing.T) conformance.Store {
		s := servers.Need(t, kind, servers.Options{})
		server := storetest.Nodes(s.Nodes...)
		return store(t, name, s,
			storetest.Pause("server paused", s, server),
			storetest.Forgets(storetest.Kill("server killed", s, server)), // by default it has only a snapshot
			storetest.Wipe("server restarted empty", s, server))
	}
}

func TestConformance(t *testing.T)       { conformance.Run(t, single("Redis", servers.Redis)) }
func TestConformanceValkey(t *testing.T) { conformance.Run(t, single("Valkey", servers.Valkey)) }

// failovers may lose a grant unless they are planned, since replication is asynchronous.
func failovers(s *servers.Store, primary storetest.Pick) []conformance.Fault {
	faults := []conformance.Fault{storetest.Kill("leader killed", s, primary), storetest.Pause("leader paused", s, primary)}
	for i := range faults {
		faults[i].Available, faults[i].Forgets = true, true
	}
	return append(faults, conformance.Fault{Name: "switchover", Planned: true, Available: true, Heal: s.Settle,
		Inject: func(ctx context.Context) error {
			_, err := s.SwitchOver(ctx)
			return err
		}})
}

func TestConformanceSentinel(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.RedisSentinel, servers.Options{})
		lagging := storetest.Available(storetest.Kill("leader killed with replicas behind", s, storetest.Leader(s)))
		lagging.Forgets = true
		lagging.Prepare = func(ctx context.Context) error { return stallReplication(ctx, s) }
		return store(t, "Redis Sentinel", s, append(failovers(s, storetest.Leader(s)), lagging)...)
	})
}

func TestConformanceCluster(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.RedisCluster, servers.Options{Nodes: 6})
		return store(t, "Redis Cluster", s, failovers(s, fullestPrimary(s))...)
	})
}

// fullestPrimary picks a shard that has a lock.
func fullestPrimary(s *servers.Store) storetest.Pick {
	return func(ctx context.Context) (picked []*servers.Node, err error) {
		most := int64(-1)
		for _, n := range s.Nodes {
			c := goredis.NewClient(&goredis.Options{Addr: n.Addr})
			if keys := c.DBSize(ctx).Val(); keys > most && strings.Contains(c.Info(ctx, "replication").Val(), "role:master") {
				picked, most = []*servers.Node{n}, keys
			}
			c.Close()
		}
		if picked == nil {
			err = errors.New("no primary answers")
		}
		return picked, err
	}
}

// stallReplication cuts the primary's replicas off until it restarts.
func stallReplication(ctx context.Context, s *servers.Store) error {
	primary, err := s.Leader(ctx)
	if err != nil {
		return err
	}
	c := goredis.NewClient(&goredis.Options{Addr: primary.Addr})
	defer c.Close()
	// A replica that has just been restarted must first have caught up.
	for replicas := int64(len(s.Nodes) - 1); ctx.Err() == nil; {
		c.Publish(ctx, "catch-up", "")
		if n, _ := c.Do(ctx, "wait", replicas, 500).Int64(); n == replicas {
			break
		}
	}
	return errors.Join(
		c.Do(ctx, "acl", "setuser", "default", "-psync", "-sync").Err(),
		c.Do(ctx, "client", "kill", "type", "replica").Err())
}
