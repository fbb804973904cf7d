package servers

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// SentinelMaster is the name under which the sentinels know the primary.
const SentinelMaster = "anylock"

const sentinelCount = 3

var sentinelRecipe = recipe{software: redisSoftware, sizes: []int{3, 2}, start: startSentinel, leads: sentinelLeads,
	settled: sentinelsSettled, switchOver: sentinelSwitchOver, drain: drainRedis}

func startSentinel(ctx context.Context, s *Store) error {
	s.Nodes = s.newNodes("redis", s.options.Nodes)
	primary, replicas := s.Nodes[0], s.Nodes[1:]
	primary.spec = redisSpec(primary, redisDataConfig(primary))
	for _, n := range replicas {
		n.spec = redisSpec(n, append(redisDataConfig(n), fmt.Sprintf("replicaof %s %d", loopback, primary.port)))
	}
	// The order saves time: a replica retries its primary only each second, and
	// a sentinel looks for new replicas only every ten.
	if err := launch(ctx, s.Nodes[:1]); err != nil {
		return err
	}
	if err := launch(ctx, replicas); err != nil {
		return err
	}
	for _, n := range replicas {
		if err := awaitReplica(ctx, n); err != nil {
			return err
		}
	}

	s.Agents = s.newNodes("sentinel", sentinelCount)
	for _, n := range s.Agents {
		n.spec = redisSpec(n, sentinelConfig(primary), "--sentinel")
		// With these timers an old primary is made a replica after 2 s, not 10. No config
		// file can set them.
		n.spec.ready = func(ctx context.Context) error {
			return n.redis(ctx, "SENTINEL DEBUG publish-period 500 info-period 1000").err
		}
	}
	return launch(ctx, s.Agents)
}

func sentinelConfig(primary *Node) []string {
	const prefix = "sentinel %s " + SentinelMaster + " %v"
	config := []string{
		fmt.Sprintf("sentinel monitor %s %s %d %d", SentinelMaster, loopback, primary.port, sentinelCount/2+1),
		// After a failover a sentinel may take a second to connect to the new primary. If
		// this were no longer than that, it would find that one down too and replace it.
		fmt.Sprintf(prefix, "down-after-milliseconds", 2500),
		fmt.Sprintf(prefix, "failover-timeout", 3000),
	}
	if s := primary.store; s.options.Auth {
		config = append(config, fmt.Sprintf(prefix, "auth-user", s.User), fmt.Sprintf(prefix, "auth-pass", s.Password))
	}
	return config
}

// sentinelsSettled checks that there is one primary, and that every sentinel finds it,
// its replicas and the other sentinels healthy. That they name the same primary is not
// enough: they do so while a failover is still under way, and while the old primary
// still takes writes.
func sentinelsSettled(ctx context.Context, s *Store) error {
	replicas, errs := len(s.Nodes)-1, []error(nil)
	counts := func(r reply, want int, parts ...string) {
		for _, part := range parts {
			if got := strings.Count(r.text, part); got != want {
				errs = append(errs, errors.Join(fmt.Errorf("%q is there %d times, want %d", part, got, want), r.err))
			}
		}
	}
	primary, err := s.Leader(ctx)
	if err != nil {
		return err
	}
	counts(primary.redis(ctx, "INFO replication"), replicas, "state=online")
	for _, sentinel := range s.Agents {
		counts(sentinel.redis(ctx, "INFO sentinel"), 1, "sentinel_tilt:0")
		counts(sentinel.redis(ctx, "SENTINEL MASTER %s", SentinelMaster), 1, "flags master ", fmt.Sprintf(" port %d ", primary.port))
		counts(sentinel.redis(ctx, "SENTINEL SENTINELS %s", SentinelMaster), sentinelCount-1, "flags sentinel ")
		counts(sentinel.redis(ctx, "SENTINEL REPLICAS %s", SentinelMaster), replicas,
			"flags slave ", "role-reported slave ", "master-link-status ok ", fmt.Sprintf("master-port %d ", primary.port))
	}
	return errors.Join(errs...)
}

// sentinelSwitchOver follows docs/backends/redis.md. SENTINEL FAILOVER alone would lose
// writes, since the old primary goes on taking them.
func sentinelSwitchOver(ctx context.Context, primary, _ *Node) error {
	s := primary.store
	if err := primary.redis(ctx, "CONFIG SET min-replicas-to-write 99").err; err != nil {
		return err
	}
	if err := poll(ctx, func(ctx context.Context) error { return replicasHaveAll(ctx, primary) }); err != nil {
		return err
	}
	if err := poll(ctx, func(ctx context.Context) error {
		return s.Agents[0].redis(ctx, "SENTINEL FAILOVER %s", SentinelMaster).err
	}); err != nil {
		return err
	}
	if err := awaitReplica(ctx, primary); err != nil {
		return err
	}
	return errors.Join(primary.redis(ctx, "CONFIG SET min-replicas-to-write 0").err, primary.redis(ctx, "CONFIG REWRITE").err)
}

// replicasHaveAll relies on WAIT, which covers all that came before its connection's last write.
func replicasHaveAll(ctx context.Context, primary *Node) error {
	replicas := strconv.Itoa(len(primary.store.Nodes) - 1)
	return primary.redis(ctx, "PUBLISH catch-up now\nWAIT %s 500", replicas).has(replicas)
}

// sentinelLeads checks that the node and all running sentinels take it for the
// primary.
func sentinelLeads(ctx context.Context, n *Node) error {
	for _, sentinel := range running(n.store.Agents) {
		addr := sentinel.redis(ctx, "SENTINEL GET-MASTER-ADDR-BY-NAME %s", SentinelMaster)
		if err := addr.has(fmt.Sprintf(" %d ", n.port)); err != nil {
			return err
		}
	}
	return n.redis(ctx, "INFO replication").has("role:master")
}
