package servers

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const (
	clusterPrimaries = 3
	clusterSlots     = 16384
)

var clusterRecipe = recipe{software: redisSoftware, sizes: []int{3, 6}, start: startCluster, leads: clusterLeads,
	settled: clusterSettled, switchOver: clusterSwitchOver, drain: drainRedis}

// startCluster splits the slots evenly among the first three nodes. Any other
// node i is the replica of node i-3.
func startCluster(ctx context.Context, s *Store) error {
	s.Nodes = s.newNodes("redis", s.options.Nodes)
	busPorts := make([]int, len(s.Nodes))
	for i, n := range s.Nodes {
		busPorts[i] = s.ports.take()
		n.spec = redisSpec(n, append(redisDataConfig(n),
			"cluster-enabled yes",
			fmt.Sprintf("cluster-port %d", busPorts[i]),
			fmt.Sprintf("cluster-config-file %q", n.path("nodes.conf")),
			"cluster-node-timeout 2000",
		))
	}
	if err := launch(ctx, s.Nodes); err != nil {
		return err
	}

	var errs []error
	for i, n := range s.Nodes {
		errs = append(errs, n.redis(ctx, "CLUSTER SET-CONFIG-EPOCH %d", i+1).err)
		if i < clusterPrimaries {
			first, end := i*clusterSlots/clusterPrimaries, (i+1)*clusterSlots/clusterPrimaries
			errs = append(errs, n.redis(ctx, "CLUSTER ADDSLOTSRANGE %d %d", first, end-1).err)
		}
		for j, peer := range s.Nodes[:i] {
			errs = append(errs, n.redis(ctx, "CLUSTER MEET %s %d %d", loopback, peer.port, busPorts[j]).err)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for i, n := range s.Nodes[clusterPrimaries:] {
		if err := replicate(ctx, n, s.Nodes[i]); err != nil {
			return err
		}
	}
	return nil
}

func replicate(ctx context.Context, replica, primary *Node) error {
	id := primary.redis(ctx, "CLUSTER MYID")
	if id.err != nil {
		return id.err
	}
	// This fails until the two have met.
	err := replica.await(ctx, func(ctx context.Context) error {
		return replica.redis(ctx, "CLUSTER REPLICATE %s", id.text).err
	})
	if err != nil {
		return err
	}
	return awaitReplica(ctx, replica)
}

var clusterPrimary = regexp.MustCompile(`(?m)^(\w+) \S+ \S*master .* connected \d`)

// clusterSettled checks that all nodes agree on the primaries, suspect no node, and
// replicate if they are replicas.
func clusterSettled(ctx context.Context, s *Store) error {
	primaries := map[string]bool{}
	for _, n := range s.Nodes {
		nodes := n.redis(ctx, "CLUSTER NODES")
		for _, match := range clusterPrimary.FindAllStringSubmatch(nodes.text, -1) {
			primaries[match[1]] = true
		}
		if len(primaries) != clusterPrimaries || strings.Contains(nodes.text, "fail") ||
			strings.Count(nodes.text, "slave ") != len(s.Nodes)-clusterPrimaries {
			return errors.Join(fmt.Errorf("%s sees the cluster as:\n%s", n.name, nodes.text), nodes.err)
		}
		if strings.Contains(n.redis(ctx, "INFO replication").text, "master_link_status:down") {
			return fmt.Errorf("%s does not replicate", n.name)
		}
		if err := n.redis(ctx, "CLUSTER INFO").has("cluster_state:ok"); err != nil {
			return err
		}
	}
	return nil
}

// clusterSwitchOver loses nothing, since the primary stops taking writes until the replica has them all.
func clusterSwitchOver(ctx context.Context, primary, replica *Node) error {
	if err := replica.redis(ctx, "CLUSTER FAILOVER").err; err != nil {
		return err
	}
	return awaitReplica(ctx, primary)
}

var ownsSlotZero = regexp.MustCompile(`(?m)myself,master .* connected 0\b`)

func clusterLeads(ctx context.Context, n *Node) error {
	if nodes := n.redis(ctx, "CLUSTER NODES"); !ownsSlotZero.MatchString(nodes.text) {
		return errors.Join(errors.New("it does not own slot 0"), nodes.err)
	}
	return n.redis(ctx, "CLUSTER INFO").has("cluster_state:ok")
}
