package main

import (
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

// sellsExactly calls meanwhile once the sale has begun.
func sellsExactly(t *testing.T, url string, stock int, meanwhile func(*sale)) {
	t.Setenv("ANYLOCK_URL", url)
	s := sale{stock: stock, clients: 4, buyers: 16}
	var selling errgroup.Group
	selling.Go(func() error { return s.run(t.Context()) })
	for ctx := storetest.Within(t); s.sold.Load() < 100 && ctx.Err() == nil; {
		time.Sleep(time.Millisecond)
	}
	meanwhile(&s)
	if storetest.Must(t, selling.Wait()); s.sold.Load() != int64(stock) {
		t.Errorf("sold %d of %d", s.sold.Load(), stock)
	}
}

func TestSellsExactlyItsStock(t *testing.T) { sellsExactly(t, "", 300, func(*sale) {}) }

// The conformance suite has a sale of its own for each cluster's restarts and switchovers.
func TestSellsExactlyItsStockThroughARestart(t *testing.T) {
	for _, kind := range []servers.Kind{
		servers.Redis, servers.RedLock, servers.Etcd, servers.ZooKeeper, servers.MySQL, servers.Postgres, servers.Consul,
		servers.Kubernetes, servers.MongoDB, servers.NATS,
	} {
		t.Run(string(kind), func(t *testing.T) {
			store := servers.Need(t, kind, servers.Options{Durable: kind == servers.Consul})
			sellsExactly(t, storetest.With(store.URL(), "timeout=20&ttl=1m"), 5000, func(s *sale) {
				if s.left.Load() == 0 {
					t.Error("the sale was over before the restart")
				}
				if err := storetest.Restart(store).Inject(t.Context()); err != nil {
					t.Error(err)
				}
			})
		})
	}
}

func TestOversellsWithoutTheLock(t *testing.T) {
	t.Setenv("ANYLOCK_URL", "")
	s := sale{stock: 100, clients: 4, buyers: 16, noLock: true}
	if err := s.run(t.Context()); err == nil || !strings.Contains(err.Error(), "oversold") {
		t.Errorf("got %v", err)
	}
}

func TestFailsWithoutTheStore(t *testing.T) {
	t.Setenv("ANYLOCK_URL", "consul://"+servers.Addresses(t, 1)[0])
	s := sale{stock: 1, clients: 1, buyers: 1}
	storetest.Is(t, s.run(t.Context()), anylock.ErrUnavailable)
}
