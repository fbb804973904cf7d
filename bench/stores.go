package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/file"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/memory"
)

type store struct {
	name    string
	kind    servers.Kind
	options servers.Options
	peers   []contender
	// onKit is set for a store of package cas. It has no peer, and no room for the longest queues.
	onKit bool
	// embed starts a store that has no server.
	embed func(context.Context, *cleanups) (backend.Backend, error)
}

var stores = []store{
	{name: "Redis", kind: servers.Redis, options: servers.Options{Settings: noSnapshots}, peers: []contender{redsyncPeer, redislockPeer, rueidisPeer}},
	{name: "RedLock", kind: servers.RedLock, options: servers.Options{Nodes: 5, Settings: noSnapshots}, peers: []contender{redsyncPeer, eagerRedsyncPeer}},
	{name: "etcd", kind: servers.Etcd, peers: []contender{etcdPeer}},
	{name: "ZooKeeper", kind: servers.ZooKeeper, options: servers.Options{Settings: []string{"maxClientCnxns=0"}}, peers: []contender{zkPeer}},
	{name: "MySQL", kind: servers.MySQL, peers: []contender{mysqlDialect.lockTable(), mysqlDialect.sessionLocks("GET_LOCK")}},
	{name: "PostgreSQL", kind: servers.Postgres, peers: []contender{postgresDialect.lockTable(), postgresDialect.sessionLocks("advisory locks")}},
	{name: "Consul", kind: servers.Consul, options: servers.Options{Durable: true}, peers: []contender{consulPeer}},
	{name: "Kubernetes", kind: servers.Kubernetes, onKit: true},
	{name: "MongoDB", kind: servers.MongoDB, onKit: true},
	{name: "NATS", kind: servers.NATS, onKit: true},
	{name: "Raft", embed: func(ctx context.Context, later *cleanups) (backend.Backend, error) {
		nodes, _, err := startRaft(ctx, later)
		if err != nil {
			return nil, err
		}
		return nodes[0], nil
	}},
	{name: "files", embed: func(_ context.Context, later *cleanups) (backend.Backend, error) {
		dir, err := os.MkdirTemp("", "anylock-files-")
		later.add(func() { _ = os.RemoveAll(dir) })
		return file.New(dir), err
	}},
	{name: "memory", embed: func(context.Context, *cleanups) (backend.Backend, error) { return memory.New(), nil }},
}

// noSnapshots keeps Redis from forking in the middle of one library's round.
var noSnapshots = []string{`save ""`}

// A site is a store that is running. It has either servers or an embedded backend.
type site struct {
	store
	*servers.Store
	embedded backend.Backend
}

func (st store) start(ctx context.Context, later *cleanups) (s *site, err error) {
	s = &site{store: st}
	if st.embed != nil {
		s.embedded, err = st.embed(ctx, later)
		return s, err
	}
	if s.Store, err = servers.Start(ctx, st.kind, st.options); err != nil {
		return nil, err
	}
	later.add(s.Close)
	return s, nil
}

func (s *site) open(ctx context.Context, addrs []string, later *cleanups, opts ...anylock.ClientOption) (*anylock.Client, error) {
	if s.embedded == nil {
		return open(ctx, s.URLVia(addrs...), later, opts...)
	}
	c, err := anylock.New(s.embedded, opts...)
	if err == nil {
		later.add(closing(c))
	}
	return c, err
}

func open(ctx context.Context, url string, later *cleanups, opts ...anylock.ClientOption) (*anylock.Client, error) {
	c, err := anylock.Open(ctx, url, opts...)
	if err == nil {
		later.add(closing(c))
	}
	return c, err
}

// A contender is a library, set up as its users would.
type contender struct {
	name    string
	role    role
	connect func(ctx context.Context, s *site, addrs []string, later *cleanups) (client, error)
}

func ours(name string, r role, opts ...anylock.Option) contender {
	return contender{name: name, role: r, connect: func(ctx context.Context, s *site, addrs []string, later *cleanups) (client, error) {
		c, err := s.open(ctx, addrs, later)
		return locksOf(c, opts...), err
	}}
}

func locksOf(c *anylock.Client, opts ...anylock.Option) client {
	return func(name string) (lock, error) {
		return func(ctx context.Context) (func() error, error) {
			lease, err := c.Lock(ctx, name, opts...)
			return func() error { return c.Unlock(ctx, lease) }, err
		}, nil
	}
}

func (c contender) at(ctx context.Context, s *site, addrs []string) func(*cleanups) (client, error) {
	return func(later *cleanups) (client, error) { return c.connect(ctx, s, addrs, later) }
}

// entry lets a contender run a workload, through relays if that has a latency.
func (s *site) entry(w workload, c contender) entry {
	return entry{name: c.name, role: c.role, latency: w.latency, round: func(ctx context.Context, length time.Duration) (_ outcome, err error) {
		var later cleanups
		defer later.run()
		var addrs []string
		if w.latency > 0 {
			_, addrs, err = startProxies(s.Store, w.latency, &later)
		} else if s.Store != nil {
			addrs = s.Addrs()
		}
		if err != nil {
			return outcome{}, err
		}
		return w.round(ctx, length, c.at(ctx, s, addrs), nothing)
	}}
}

func nothing() func() { return func() {} }

// measure runs the chosen contests on a store, and prints each row as it comes.
func (st store) measure(ctx context.Context, set settings) (all []row, err error) {
	var later cleanups
	defer later.run()
	s, err := st.start(ctx, &later)
	if err != nil {
		return nil, err
	}
	if st.kind == servers.ZooKeeper { // its JVM is slow until it has compiled both libraries' requests
		for _, c := range []contender{ours("anylock", subject), zkPeer} {
			if _, err := s.entry(spreadOut, c).round(ctx, 4*set.length); err != nil {
				return nil, err
			}
		}
	}
	for _, g := range groups {
		if g.needsServer && s.Store == nil || g.onKit != st.onKit {
			continue
		}
		for _, c := range g.contests(s) {
			if !chosen(set.workloads, c.name) && !chosen(set.workloads, g.name) {
				continue
			}
			rows, err := c.run(ctx, set)
			if err != nil {
				return all, fmt.Errorf("%s: %w", c.name, err)
			}
			for _, r := range rows {
				r.store, r.group = st.name, g.name
				fmt.Println(r)
				all = append(all, r)
			}
		}
	}
	return all, nil
}

// A group is the contests of one table in the report.
type group struct {
	name, title        string
	needsServer, onKit bool
	contests           func(*site) []contest
}

var groups = []group{
	{name: "loopback", title: "On loopback", needsServer: true, contests: (*site).onLoopback},
	{name: "network", title: "Over a network", needsServer: true, contests: (*site).overNetwork},
	{name: "growth", title: "As the work grows", contests: (*site).asWorkGrows},
	{name: "kit", title: "On the compare-and-swap kit", onKit: true, contests: (*site).onTheKit},
}
