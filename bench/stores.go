package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
)

type store struct {
	name    string
	kind    servers.Kind
	options servers.Options
	peers   []contender
	targets [5]float64 // anylock's rate over the best peer's, for each workload
}

var stores = []store{
	{"Redis", servers.Redis, servers.Options{Settings: noSnapshots}, []contender{redsyncPeer, redislockPeer, rueidisPeer}, [5]float64{0.8, 1.5, 30, 1.1, 1}},
	{"RedLock", servers.RedLock, servers.Options{Nodes: 5, Settings: noSnapshots}, []contender{redsyncPeer, eagerRedsyncPeer}, [5]float64{0.9, 2, 30, 1.1, 1.5}},
	{"etcd", servers.Etcd, servers.Options{}, []contender{etcdPeer}, [5]float64{0.9, 2, 100, 2, 3}},
	{"ZooKeeper", servers.ZooKeeper, servers.Options{Settings: []string{"maxClientCnxns=0"}}, []contender{zkPeer}, [5]float64{0.9, 1.5, 30, 1.2, 1}},
	{"MySQL", servers.MySQL, servers.Options{}, []contender{tablePeer, getLockPeer}, [5]float64{0.8, 2, 100, 2, 1}},
	{"Consul", servers.Consul, servers.Options{Durable: true}, []contender{consulPeer}, [5]float64{0.9, 3, 30, 1.2, 1}},
}

// A contender is a library, set up as its users would.
type contender struct {
	name string
	// aside is set for one that is shown, but is not a peer to beat.
	aside   bool
	connect func(ctx context.Context, s *servers.Store, addrs []string, later *cleanups) (client, error)
}

func ours(name string, opts ...anylock.Option) contender {
	return contender{name: name, aside: true, connect: func(ctx context.Context, s *servers.Store, addrs []string, later *cleanups) (client, error) {
		c, err := open(ctx, s.URLVia(addrs...), later)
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

func (st store) measure(ctx context.Context, set settings) (all []row, err error) {
	s, err := servers.Start(ctx, st.kind, st.options)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if st.kind == servers.ZooKeeper { // its JVM is slow until it has compiled both libraries' requests
		for _, c := range []contender{ours("anylock"), zkPeer} {
			if _, err := workloads[1].round(ctx, 4*set.length, c.at(ctx, s, s.Addrs()), nothing); err != nil {
				return nil, err
			}
		}
	}
	for i, w := range workloads {
		if !chosen(set.workloads, w.name) {
			continue
		}
		contenders := append([]contender{ours("anylock")}, st.peers...)
		if w.name == "hot" {
			contenders = slices.Insert(contenders, 1, ours("anylock, Fair", anylock.Fair()))
		}
		contenders = slices.DeleteFunc(contenders, func(c contender) bool { return !chosen(set.contenders, c.name) })
		rows, err := compete(ctx, s, w, contenders, set)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", w.name, err)
		}
		for _, r := range rows {
			if r.store = st.name; r.library == "anylock" {
				r.target = st.targets[i]
			}
			fmt.Println(r)
			all = append(all, r)
		}
	}
	return all, nil
}

func (c contender) at(ctx context.Context, s *servers.Store, addrs []string) func(*cleanups) (client, error) {
	return func(later *cleanups) (client, error) { return c.connect(ctx, s, addrs, later) }
}

func nothing() func() { return func() {} }

// compete interleaves the contenders' rounds, so that a change in the machine's speed
// hits all alike.
func compete(ctx context.Context, s *servers.Store, w workload, contenders []contender, set settings) ([]row, error) {
	outcomes := make([][]outcome, len(contenders))
	for range set.rounds {
		for i, c := range contenders {
			o, err := w.round(ctx, set.length, c.at(ctx, s, s.Addrs()), nothing)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			outcomes[i] = append(outcomes[i], o)
		}
	}
	rows, best := make([]row, len(contenders)), 0.0
	for i, c := range contenders {
		requests, err := requestsPerPair(ctx, s, w, c, set)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		if rows[i] = (row{workload: w, library: c.name, outcome: typical(outcomes[i]), requests: requests}); !c.aside {
			best = max(best, rows[i].rate)
		}
	}
	for i := range rows {
		if best > 0 {
			rows[i].ratio = rows[i].rate / best
		}
	}
	return rows, nil
}

// typical is the round with the median rate, with the worst of any round's extremes.
func typical(outcomes []outcome) outcome {
	slices.SortFunc(outcomes, func(a, b outcome) int { return cmp.Compare(a.rate, b.rate) })
	median := outcomes[len(outcomes)/2]
	for _, o := range outcomes {
		median.longest, median.served = max(median.longest, o.longest), min(median.served, o.served)
	}
	return median
}

// noSnapshots keeps Redis from forking in the middle of one library's round.
var noSnapshots = []string{`save ""`}
