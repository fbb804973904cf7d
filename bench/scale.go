package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
)

// A scaleCase returns a sentence with its figures, or an error if a promise was broken.
type scaleCase struct {
	name, store string
	run         func(context.Context, *servers.Store, *cleanups) (string, error)
}

const scaleLegend = `| Case | What it does |
|---|---|
| held | One client takes many locks, holds them for a TTL, and releases them. |
| waiters | Many goroutines of one client wait for one name. |
| clients | Many clients queue for one name. |
| safety | Two workloads run with and without a parameter that makes the store safer. |
| names | One client waits for many names at once. |
| raft-crowd | Many goroutines on three embedded nodes want one name. |
| raft-held | Three embedded nodes in one process hold a million locks. [Performance](performance.md#where-anylock-loses) says why that is too much for two cores. |
| raft-spread | The workload spread runs on embedded Raft, and on etcd with its own library. |
`

func scaleCases() (cases []scaleCase) {
	for _, st := range stores {
		if st.embed != nil {
			continue
		}
		n := 100_000
		switch {
		case st.kind == servers.Redis:
			n *= 10
		case st.kind == servers.Kubernetes:
			n = 1000
		case st.onKit:
			n = 2500
		}
		for _, n := range []int{n / 10, n} {
			cases = append(cases, scaleCase{"held", st.name, func(ctx context.Context, s *servers.Store, later *cleanups) (string, error) {
				c, err := open(ctx, s.URL(), later)
				if err != nil {
					return "", err
				}
				return holdMany(ctx, []*anylock.Client{c}, n)
			}})
		}
	}
	return append(cases, scaleCase{"waiters", "Redis", manyWaiters},
		scaleCase{"clients", "Redis", manyClients}, scaleCase{"clients", "etcd", manyClients}, scaleCase{"clients", "ZooKeeper", manyClients},
		scaleCase{"safety", "Sentinel", costOf("replicas=2", servers.RedisSentinel, servers.Options{})},
		scaleCase{"safety", "RedLock of 3", costOf("min_uptime=2", servers.RedLock, servers.Options{})},
		scaleCase{"names", "Consul", manyNames},
		scaleCase{"raft-crowd", "Raft", raftCrowd}, scaleCase{"raft-held", "Raft", raftHeld}, scaleCase{"raft-spread", "Raft", raftSpread})
}

func runScale(ctx context.Context, set settings, docs string) (failures error) {
	table := "| Case | Store | Outcome |\n|---|---|---|\n"
	fmt.Print(table)
	for _, c := range scaleCases() {
		if !chosen(set.stores, c.store) || !chosen(set.workloads, c.name) {
			continue
		}
		text, err := c.start(ctx)
		if err != nil {
			text, failures = fmt.Sprintf("**failed**: %.200v", err), errors.Join(failures, err)
		}
		line := fmt.Sprintf("| %s | %s | %s |\n", c.name, c.store, strings.TrimSpace(text))
		table += line
		fmt.Print(line)
	}
	if docs == "" {
		return failures
	}
	return errors.Join(failures, writeFile(docs, "performance-scale.md", generated("Performance at scale", "make scale", scaleLegend)+"\n"+table))
}

func (c scaleCase) start(ctx context.Context) (string, error) {
	var later cleanups
	defer later.run()
	var s *servers.Store
	for _, st := range stores {
		if st.name == c.store && st.embed == nil {
			var err error
			if s, err = servers.Start(ctx, st.kind, st.options); err != nil {
				return "", err
			}
			later.add(s.Close)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	return c.run(ctx, s, &later)
}

// openProxied opens a client whose traffic is counted.
func openProxied(ctx context.Context, s *servers.Store, later *cleanups) (*anylock.Client, proxies, error) {
	p, addrs, err := startProxies(s, 0, later)
	if err != nil {
		return nil, nil, err
	}
	c, err := open(ctx, s.URLVia(addrs...), later)
	return c, p, err
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// spread does n things on 256 goroutines.
func spread(n int, do func(i int) error) error {
	var next atomic.Int64
	var running errgroup.Group
	for range 256 {
		running.Go(func() error {
			for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
				if err := do(int(i)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return running.Wait()
}

func since(start time.Time) string { return rounded(time.Since(start).Seconds()) + " s" }

// holdMany shares the locks, and the heap's growth, among clients.
func holdMany(ctx context.Context, clients []*anylock.Client, n int) (string, error) {
	leases := make([]*anylock.Lease, n)
	heap, start := liveHeap(), time.Now()
	if err := spread(n, func(i int) (err error) {
		leases[i], err = clients[i%len(clients)].Lock(ctx, "lock"+strconv.Itoa(i))
		return err
	}); err != nil {
		return "", err
	}
	taken := since(start)
	time.Sleep(leases[0].TTL())
	each, goroutines := (liveHeap()-heap)/int64(n*len(clients)), runtime.NumGoroutine()
	start = time.Now()
	if err := spread(n, func(i int) error { return clients[i%len(clients)].Unlock(ctx, leases[i]) }); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d locks taken in %s, held for a TTL of %v with none lost, and released in %s; %d bytes of heap each; %d goroutines",
		n, taken, leases[0].TTL(), since(start), each, goroutines), nil
}

func awaitQueue(ctx context.Context, c *anylock.Client, name string, waiters int) error {
	for {
		s, err := c.Inspect(ctx, name)
		if len(s.Waiters) == waiters || ctx.Err() != nil {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func idle(context.Context) error { return nil }

func manyWaiters(ctx context.Context, s *servers.Store, later *cleanups) (text string, err error) {
	holder, err := open(ctx, s.URL(), later)
	if err != nil {
		return "", err
	}
	c, p, err := openProxied(ctx, s, later)
	if err != nil {
		return "", err
	}
	for _, n := range []int64{1, 1_000_000} {
		held, err := holder.Lock(ctx, "x")
		if err != nil {
			return "", err
		}
		var waiters errgroup.Group
		for range n {
			waiters.Go(func() error { return anylock.Do(ctx, c, "x", idle) })
		}
		time.Sleep(5 * time.Second)
		runtime.GC()
		if err := awaitQueue(ctx, holder, "x", 1); err != nil {
			return "", err
		}
		requests, cpu := p.requests(), cpuTime()
		time.Sleep(10 * time.Second)
		requests, cpu = p.requests()-requests, cpuTime()-cpu
		start := time.Now()
		if err := errors.Join(holder.Unlock(ctx, held), waiters.Wait()); err != nil {
			return "", err
		}
		text += fmt.Sprintf("%d waiting on one name: 1 claim, and in 10 s %d requests and %s of CPU; all served in %s. ", n, requests, millis(cpu), since(start))
	}
	return text, nil
}

func manyClients(ctx context.Context, s *servers.Store, later *cleanups) (string, error) {
	const n, releases = 1000, 100
	holder, err := open(ctx, s.URL(), later)
	if err != nil {
		return "", err
	}
	held, err := holder.Lock(ctx, "x")
	if err != nil {
		return "", err
	}
	var wakes atomic.Int64
	granted, next := make(chan struct{}), make(chan struct{})
	var waiters errgroup.Group
	for range n {
		c, err := openCounting(s.URL(), &wakes, later)
		if err != nil {
			return "", err
		}
		waiters.Go(func() error {
			return anylock.Do(ctx, c, "x", func(context.Context) error {
				granted <- struct{}{}
				<-next
				return nil
			})
		})
		time.Sleep(10 * time.Millisecond)
	}
	if err := awaitQueue(ctx, holder, "x", n); err != nil {
		return "", err
	}
	time.Sleep(2 * time.Second)
	before := wakes.Load()
	time.Sleep(5 * time.Second)
	background := float64(wakes.Load()-before) / 5

	before = wakes.Load()
	start := time.Now()
	if err := holder.Unlock(ctx, held); err != nil {
		return "", err
	}
	var text string
	for i := 1; i <= n; i++ {
		select {
		case <-granted:
		case <-ctx.Done():
			return "", ctx.Err()
		}
		if i == releases {
			took := time.Since(start)
			text = fmt.Sprintf("%d clients queued on one name: %d releases took %s and woke %d waits; with no release, %s wake a second to look",
				n, releases, millis(took), wakes.Load()-before, rounded(background))
		}
		next <- struct{}{}
	}
	return text, waiters.Wait()
}

func manyNames(ctx context.Context, s *servers.Store, later *cleanups) (string, error) {
	const n = 5000
	holder, err := open(ctx, s.URL(), later)
	if err != nil {
		return "", err
	}
	c, p, err := openProxied(ctx, s, later)
	if err != nil {
		return "", err
	}
	leases := make([]*anylock.Lease, n)
	if err := spread(n, func(i int) (err error) {
		leases[i], err = holder.Lock(ctx, strconv.Itoa(i))
		return err
	}); err != nil {
		return "", err
	}
	var waiters errgroup.Group
	for i := range n {
		waiters.Go(func() error { return anylock.Do(ctx, c, strconv.Itoa(i), idle) })
	}
	most := 0
	for end := time.Now().Add(30 * time.Second); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		most = max(most, p[0].Connections())
	}
	start := time.Now()
	err = errors.Join(spread(n, func(i int) error { return holder.Unlock(ctx, leases[i]) }), waiters.Wait())
	return fmt.Sprintf("%d names waited for at once for 30 s, on at most %d connections; all released and served in %s", n, most, since(start)), err
}
