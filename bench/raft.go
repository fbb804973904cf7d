package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/raft"
)

// startRaft returns three nodes in this process, and a client on each. The first node
// is a follower, whose calls take the longer way.
func startRaft(ctx context.Context, later *cleanups) (nodes []*raft.Node, clients []*anylock.Client, err error) {
	dir, err := os.MkdirTemp("", "anylock-raft-")
	if err != nil {
		return nil, nil, err
	}
	later.add(func() { _ = os.RemoveAll(dir) })
	var peers []string
	for range 3 {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, nil, err
		}
		peers = append(peers, l.Addr().String())
		_ = l.Close()
	}
	for i, address := range peers {
		node, err := raft.Start(raft.Config{Address: address, Peers: peers, Dir: filepath.Join(dir, strconv.Itoa(i))})
		if err != nil {
			return nil, nil, err
		}
		later.add(closing(node))
		c, err := anylock.New(node)
		if err != nil {
			return nil, nil, err
		}
		later.add(closing(c))
		nodes, clients = append(nodes, node), append(clients, c)
	}
	for _, c := range clients {
		if err := anylock.Do(ctx, c, "ready", idle); err != nil {
			return nil, nil, err
		}
	}
	members, err := raft.Members(ctx, "raft://"+peers[0])
	for _, m := range members {
		if m.Leader && m.Address == peers[0] {
			nodes[0], nodes[1] = nodes[1], nodes[0]
			clients[0], clients[1] = clients[1], clients[0]
		}
	}
	return nodes, clients, err
}

func raftCrowd(ctx context.Context, _ *servers.Store, later *cleanups) (string, error) {
	const n = 32_768
	_, clients, err := startRaft(ctx, later)
	if err != nil {
		return "", err
	}
	var waiters errgroup.Group
	served, start := 0, time.Now()
	for i := range n * len(clients) {
		waiters.Go(func() error {
			return anylock.Do(ctx, clients[i%len(clients)], "x", func(context.Context) error {
				served++
				return nil
			})
		})
	}
	if err = waiters.Wait(); err == nil && served != n*len(clients) {
		err = errOverlap
	}
	return fmt.Sprintf("%d goroutines on each of three nodes, on one name: all served in %s", n, since(start)), err
}

func raftHeld(ctx context.Context, _ *servers.Store, later *cleanups) (string, error) {
	_, clients, err := startRaft(ctx, later)
	if err != nil {
		return "", err
	}
	text, err := holdMany(ctx, clients, 1_000_000)
	return text + ". Each node holds a third, and the heap is that of one", err
}

func raftSpread(ctx context.Context, _ *servers.Store, later *cleanups) (string, error) {
	_, clients, err := startRaft(ctx, later)
	if err != nil {
		return "", err
	}
	etcd, err := servers.Start(ctx, servers.Etcd, servers.Options{Nodes: 3})
	if err != nil {
		return "", err
	}
	later.add(etcd.Close)
	rates, err := interleave(ctx, spreadOut, func(*cleanups) (client, error) { return locksOf(clients[0]), nil }, etcdPeer.at(ctx, nil, etcd.Addrs()))
	if err != nil {
		return "", err
	}
	ours, theirs := rates[0], rates[1]
	return fmt.Sprintf("spread, on a follower: %s pairs/s, which is %s times the %s of concurrency.Mutex on three etcd nodes", rounded(ours), rounded(ours/theirs), rounded(theirs)), nil
}
