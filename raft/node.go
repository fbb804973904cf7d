package raft

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/transport/lane"
)

// electionTimeout is short enough for a new leader within 3 s of the last one's death.
const electionTimeout = 600 * time.Millisecond

// A Node is a member of a cluster, and a backend.Backend for any number of clients
// in its process. Closing those leaves it running.
type Node struct {
	config    Config
	id        string
	port      *port
	store     *disk
	transport *raft.NetworkTransport
	raft      *raft.Raft
	state     *state
	ticks     *lane.Lane[*tickWaiter]
	reign     reign
	joined    chan struct{}         // closed once a leader has confirmed it as a member
	trouble   atomic.Pointer[error] // why that has not happened yet
	close     func() error
}

// Start returns a node once it is listening. It need not have found the others yet.
//
// The Ping of its clients succeeds only while it is a member that has caught up with
// the leader. In a rolling restart, wait for that before stopping the next node.
func Start(config Config) (*Node, error) { return start(config, backend.URL{TLS: config.TLS}.TLSFor) }

func start(config Config, tlsFor tlsSource) (*Node, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	p, err := listen(config, tlsFor)
	if err != nil {
		return nil, err
	}
	n := &Node{config: config, port: p, state: newState(), joined: make(chan struct{})}
	n.close = sync.OnceValue(n.shutDown)
	n.ticks = lane.New(p.ctx, lane.Config[*tickWaiter]{Size: waitersPerTick, MinWindow: 1, MaxWindow: 1, Timeout: ioTimeout, Send: n.sendTick})
	if err := n.open(newLogger()); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	p.running.Go(n.findCluster)
	p.running.Go(n.expire)
	return n, nil
}

func (n *Node) open(logger hclog.Logger) error {
	if err := os.MkdirAll(n.config.Dir, 0o700); err != nil {
		return err
	}
	bolt, err := raftboltdb.New(raftboltdb.Options{
		Path:        filepath.Join(n.config.Dir, "raft.db"),
		BoltOptions: &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return fmt.Errorf("another node is using the folder %s", n.config.Dir)
	}
	if err != nil {
		return err
	}
	n.store = &disk{BoltStore: bolt}
	if err := n.identify(); err != nil {
		return err
	}
	// A crash in the middle of a snapshot leaves it unfinished.
	unfinished, _ := fs.Glob(os.DirFS(n.config.Dir), "snapshots/*.tmp")
	for _, name := range unfinished {
		_ = os.RemoveAll(filepath.Join(n.config.Dir, name))
	}
	snapshots, err := raft.NewFileSnapshotStore(n.config.Dir, 2, io.Discard)
	if err != nil {
		return err
	}
	log, err := raft.NewLogCache(256, n.store)
	if err != nil {
		return err
	}
	n.transport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: n.port, MaxPool: 3, Timeout: ioTimeout, Logger: logger,
	})
	c := raft.DefaultConfig()
	c.LocalID, c.Logger, c.ShutdownOnRemove = raft.ServerID(n.id), logger, false
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = electionTimeout, electionTimeout, electionTimeout
	c.SnapshotInterval, c.SnapshotThreshold, c.TrailingLogs = 5*time.Second, 8192, 4096
	transport := &reconnectingTransport{NetworkTransport: n.transport, port: n.port}
	if n.raft, err = raft.NewRaft(c, n.state, log, n.store, snapshots, transport); err != nil {
		return err
	}
	transport.raft.Store(n.raft)
	return n.port.serve(n)
}

// identify keeps the node's ID in the file that has its vote, so that they are lost
// together.
func (n *Node) identify() error {
	key := []byte("anylock identity")
	stored, err := n.store.Get(key)
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		if err = os.RemoveAll(filepath.Join(n.config.Dir, "snapshots")); err == nil { // Any there belong to an earlier ID.
			stored = []byte(addressOf(rand.Text(), n.config.Address))
			err = n.store.Set(key, stored)
		}
	}
	if err != nil {
		return err
	}
	var address string
	n.port.self = raft.ServerAddress(stored)
	if n.id, address = splitAddress(n.port.self); address != n.config.Address {
		return fmt.Errorf("the folder %s is that of the node %s; a new address needs an empty one", n.config.Dir, address)
	}
	return nil
}

// Connect implements backend.Backend.
func (n *Node) Connect(s backend.Settings) (backend.Conn, error) { return connect(n.router(), s), nil }

func (n *Node) router() *router {
	others := slices.DeleteFunc(slices.Clone(n.config.Peers), func(peer string) bool { return peer == n.config.Address })
	return newRouter(n, others, newNetwork(n.port.tlsFor, n.config.Dial))
}

// Close stops the node, which stays a member. Close its clients first.
func (n *Node) Close() error { return n.close() }

func (n *Node) shutDown() (err error) {
	if n.raft != nil && n.raft.State() == raft.Leader { // saves the others an election timeout
		ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
		defer cancel()
		_ = settle(ctx, n.raft.LeadershipTransfer())
	}
	_ = n.port.Close()
	if n.raft != nil {
		err = n.raft.Shutdown().Error()
	} else if n.transport != nil {
		err = n.transport.Close()
	}
	n.port.running.Wait()
	if n.store != nil {
		err = errors.Join(err, n.store.Close())
	}
	return err
}

// settle waits for a future, which takes no context.
func settle(ctx context.Context, f raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- f.Error() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
