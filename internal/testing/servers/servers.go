// Package servers starts real lock stores for tests and benchmarks, and lets
// them pause, kill and restart each node.
//
// Each server is described once, by a command line, config files and a
// readiness probe. That description runs in a container where a Docker engine
// answers, and as a local process otherwise. Either way the server binds
// 127.0.0.1 and keeps its files in a temporary folder.
//
// Containers share the host's network and mount that folder, which keeps
// addresses stable over a restart and lets cluster members find each other.
// This takes a rootful engine on the same Linux machine. With Docker Desktop,
// or a rootless or remote engine, the package uses processes. On Windows a
// process cannot be paused, and only on Linux does it die with a test binary
// that crashes.
//
// The environment can change the defaults:
//
//	ANYLOCK_SERVERS          "process" or "docker" forces that way of running
//	ANYLOCK_REQUIRE_SERVERS  "1" makes Need fail, not skip, if a server is missing
//	ANYLOCK_IMAGE_<KIND>     the image for REDIS, VALKEY, ETCD, ZOOKEEPER, MYSQL, MARIADB, CONSUL, POSTGRES,
//	                         PGBOUNCER, KUBERNETES, SCHEDULER, MONGODB or NATS
//	ANYLOCK_PROGRAMS         a folder of server programs, which are preferred to the installed ones
//	ANYLOCK_JARS             a folder with ZooKeeper's and Curator's jars, in place of Debian's
//
// Sentinel, Cluster and RedLock use the Redis image.
package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"
)

// Kind names a store and its topology.
type Kind string

// The stores that Start knows.
const (
	Redis         Kind = "redis"
	Valkey        Kind = "valkey"
	RedisSentinel Kind = "redis-sentinel"
	RedisCluster  Kind = "redis-cluster"
	RedLock       Kind = "redlock"
	Etcd          Kind = "etcd"
	ZooKeeper     Kind = "zookeeper"
	MySQL         Kind = "mysql"
	MariaDB       Kind = "mariadb"
	Consul        Kind = "consul"
	Postgres      Kind = "postgres"
	PgBouncer     Kind = "pgbouncer"
	Kubernetes    Kind = "kubernetes"
	MongoDB       Kind = "mongodb"
	NATS          Kind = "nats"
)

// Options selects a variant of a store.
type Options struct {
	// Nodes is 1 (default) or 3 for etcd, ZooKeeper, Consul, MongoDB and NATS, and 3 (default)
	// or 5 for RedLock. For Sentinel it is 3 (default) or 2: a primary and its
	// replicas, watched by three more sentinels. For Cluster it is 3 (default)
	// primaries, or 6 to give each a replica. For MySQL, MariaDB and PostgreSQL it
	// is 1 (default), or 2 for a primary and a replica.
	Nodes int
	// Agents is the number of Consul's client agents.
	Agents int
	// Settings are added to each server's own, for a test of what users change: flags
	// for etcd, MySQL, MariaDB, PostgreSQL, Kubernetes and MongoDB, and lines of the config file for the rest.
	Settings []string
	// TLS serves clients over TLS only, and requires a client certificate.
	TLS bool
	// Auth requires the all-powerful account in Store.User and Store.Password.
	// ZooKeeper accepts any digest and enforces it through each znode's ACL.
	// Sentinels accept the account, but do not require it.
	Auth bool
	// Durable makes data survive Kill and Restart. It always does for etcd,
	// ZooKeeper, MySQL, MariaDB and a Consul of three nodes.
	Durable bool
	// Upstream is the address of the PostgreSQL server behind a PgBouncer.
	Upstream string
}

// ErrMissing means that a server is not installed.
var ErrMissing = errors.New("server not installed")

// serverTimeout bounds every wait for a server, whatever the caller's deadline.
const serverTimeout = 2 * time.Minute

// recipe is how to build one kind of store.
type recipe struct {
	software software
	sizes    []int // allowed values of Options.Nodes; the first is the default
	secure   bool  // it always has Options.TLS and Options.Auth
	// start describes the nodes and launches them.
	start func(context.Context, *Store) error
	// leads returns nil if the node is the leader. Without it, any node leads.
	leads func(context.Context, *Node) error
	// settled returns nil if every node has its place in the cluster, and no
	// failover is under way. Without it, ready nodes and a leader are enough.
	settled func(context.Context, *Store) error
	// catchUp, if set, waits until the replica of a pair has all that the primary has now.
	catchUp func(ctx context.Context, primary, replica *Node) error
	// switchOver makes a replica the primary, and loses no write. It leaves the old
	// primary running as a replica.
	switchOver func(ctx context.Context, primary, replica *Node) error
	// drain is what an operator does to a node before shutting it down.
	drain func(context.Context, *Node) error
}

var recipes = map[Kind]recipe{
	Redis:         redisRecipe,
	Valkey:        valkeyRecipe,
	RedLock:       redLockRecipe,
	RedisSentinel: sentinelRecipe,
	RedisCluster:  clusterRecipe,
	Etcd:          etcdRecipe,
	ZooKeeper:     zooKeeperRecipe,
	MySQL:         mySQLRecipe,
	MariaDB:       mariaDBRecipe,
	Consul:        consulRecipe,
	Postgres:      postgresRecipe,
	PgBouncer:     pgBouncerRecipe,
	Kubernetes:    kubernetesRecipe,
	MongoDB:       mongoRecipe,
	NATS:          natsRecipe,
}

// Start starts a store and returns when it is ready for use. The context
// bounds only the start-up; the store runs until Close. The error matches
// [ErrMissing] if the server is not installed, and otherwise ends with the
// tail of the servers' logs.
func Start(ctx context.Context, kind Kind, o Options) (*Store, error) {
	r, ok := recipes[kind]
	if !ok {
		return nil, fmt.Errorf("unknown kind of store %q", kind)
	}
	return r.run(ctx, kind, o)
}

func (r recipe) run(ctx context.Context, kind Kind, o Options) (*Store, error) {
	if o.Nodes == 0 {
		o.Nodes = r.sizes[0]
	}
	if !slices.Contains(r.sizes, o.Nodes) {
		return nil, fmt.Errorf("start %s: Nodes is %d, want one of %v", kind, o.Nodes, r.sizes)
	}
	o.TLS, o.Auth = o.TLS || r.secure, o.Auth || r.secure
	s := &Store{Kind: kind, options: o, recipe: r}
	if err := s.start(ctx); err != nil {
		err = fmt.Errorf("start %s: %w%s", kind, err, logTails(s.logFiles()))
		s.Close()
		return nil, err
	}
	return s, nil
}

// Need starts a store that lives until the test ends. If the server is not
// installed it skips the test, or fails it when ANYLOCK_REQUIRE_SERVERS is 1. A
// test that fails keeps the servers' logs.
func Need(t testing.TB, kind Kind, o Options) *Store {
	t.Helper()
	s, err := Start(t.Context(), kind, o)
	check(t, err)
	t.Cleanup(func() {
		defer s.Close()
		if t.Failed() {
			KeepLogs(t, s.logFiles())
		}
	})
	return s
}

// check ends the test on an error, by a skip if that is allowed.
func check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrMissing) && os.Getenv("ANYLOCK_REQUIRE_SERVERS") != "1" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}
