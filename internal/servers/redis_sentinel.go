package servers

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// SentinelMaster is the name under which the sentinels know the primary.
const SentinelMaster = "anylock"

const sentinelCount = 3

var sentinelRecipe = recipe{software: redisSoftware, sizes: []int{3, 2}, start: startSentinel, leads: sentinelLeads}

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
	}
	if err := launch(ctx, s.Agents); err != nil {
		return err
	}
	for _, n := range s.Agents {
		if err := n.await(ctx, func(ctx context.Context) error { return canFailOver(ctx, n) }); err != nil {
			return err
		}
	}
	return nil
}

func sentinelConfig(primary *Node) []string {
	const prefix = "sentinel %s " + SentinelMaster + " %v"
	config := []string{
		fmt.Sprintf("sentinel monitor %s %s %d %d", SentinelMaster, loopback, primary.port, sentinelCount/2+1),
		fmt.Sprintf(prefix, "down-after-milliseconds", 1000),
		fmt.Sprintf(prefix, "failover-timeout", 3000),
	}
	if s := primary.store; s.options.Auth {
		config = append(config, fmt.Sprintf(prefix, "auth-user", s.User), fmt.Sprintf(prefix, "auth-pass", s.Password))
	}
	return config
}

// canFailOver checks that a sentinel has met its peers and every replica.
func canFailOver(ctx context.Context, sentinel *Node) error {
	replicas := sentinel.redis(ctx, "SENTINEL REPLICAS %s", SentinelMaster)
	if strings.Count(replicas.text, "master-link-status ok") != len(sentinel.store.Nodes)-1 {
		return errors.Join(errors.New("it does not know every replica"), replicas.err)
	}
	return sentinel.redis(ctx, "SENTINEL MASTER %s", SentinelMaster).
		has(fmt.Sprintf("num-other-sentinels %d ", sentinelCount-1))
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
