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

var clusterRecipe = recipe{software: redisSoftware, sizes: []int{3, 6}, start: startCluster, leads: clusterLeads}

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
			"cluster-node-timeout 1000",
			"cluster-replica-validity-factor 0", // a replica may always take over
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
	for _, n := range s.Nodes {
		if err := n.await(ctx, func(ctx context.Context) error { return clusterFormed(ctx, n) }); err != nil {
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

// clusterFormed checks that the node knows every slot's owner and every replica.
func clusterFormed(ctx context.Context, n *Node) error {
	nodes := n.redis(ctx, "CLUSTER NODES")
	if strings.Count(nodes.text, "slave ") != len(n.store.Nodes)-clusterPrimaries {
		return errors.Join(errors.New("it does not know every replica"), nodes.err)
	}
	return n.redis(ctx, "CLUSTER INFO").has("cluster_state:ok")
}

var ownsSlotZero = regexp.MustCompile(`(?m)myself,master .* connected 0\b`)

func clusterLeads(ctx context.Context, n *Node) error {
	if nodes := n.redis(ctx, "CLUSTER NODES"); !ownsSlotZero.MatchString(nodes.text) {
		return errors.Join(errors.New("it does not own slot 0"), nodes.err)
	}
	return n.redis(ctx, "CLUSTER INFO").has("cluster_state:ok")
}
