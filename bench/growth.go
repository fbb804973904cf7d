package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
)

// asWorkGrows sets anylock against itself, with more waiters, readers or clients.
func (s *site) asWorkGrows() []contest {
	contests := []contest{s.waiters("fair-waiters", 1, anylock.Fair()), s.waiters("permit-waiters", 5, anylock.Permits(5))}
	if s.Store != nil {
		contests = append(contests, contest{"reader-bytes", []entry{s.readerBytes(1000, subject), s.readerBytes(250, baseline)}})
	}
	if s.kind == servers.MySQL || s.kind == servers.Postgres {
		w := workload{clients: 20, each: 4}
		contests = append(contests, contest{"namespace", []entry{s.entry(w, ours("one namespace", subject)), s.entry(w, namespaceEach)}})
	}
	return contests
}

func (s *site) waiters(name string, holders int32, mode anylock.Option) contest {
	queueOf := func(n int, r role, warmUp time.Duration) entry {
		w := workload{clients: 2, each: n / 2, oneName: true, holders: holders, warmUp: warmUp}
		return s.entry(w, ours(fmt.Sprint(n, " waiters"), r, mode))
	}
	// The long queue must have formed before grants are counted.
	return contest{name, []entry{queueOf(1000, subject, 2*time.Second), queueOf(10, baseline, time.Second/4)}}
}

var namespaceEach = contender{name: "a namespace each", role: baseline, connect: func(ctx context.Context, s *site, addrs []string, later *cleanups) (client, error) {
	c, err := s.open(ctx, addrs, later, anylock.WithNamespace(fmt.Sprint("n", rounds.Add(1))))
	return locksOf(c), err
}}

// readerBytes counts what the store sends while n readers take one name, and then release it.
func (s *site) readerBytes(n int, r role) entry {
	return entry{name: fmt.Sprint(n, " readers"), role: r, round: func(ctx context.Context, _ time.Duration) (outcome, error) {
		var later cleanups
		defer later.run()
		p, addrs, err := startProxies(s.Store, 0, &later)
		if err != nil {
			return outcome{}, err
		}
		c, err := s.open(ctx, addrs, &later)
		if err != nil {
			return outcome{}, err
		}
		name, leases, before := fmt.Sprint("r", rounds.Add(1)), make([]*anylock.Lease, n), p.bytesReceived()
		var readers errgroup.Group
		for i := range leases {
			readers.Go(func() (err error) {
				leases[i], err = c.Lock(ctx, name, anylock.Shared())
				return err
			})
		}
		if err = readers.Wait(); err == nil {
			err = spread(n, func(i int) error { return c.Unlock(ctx, leases[i]) })
		}
		return outcome{bytes: p.bytesReceived() - before}, err
	}}
}
