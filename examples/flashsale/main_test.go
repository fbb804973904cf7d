package main

import (
	"strings"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/servers"
	"github.com/anylock/anylock/internal/storetest"
)

func sellsExactly(t *testing.T, url string) {
	t.Setenv("ANYLOCK_URL", url)
	s := sale{stock: 300, clients: 4, buyers: 16}
	if storetest.Must(t, s.run(t.Context())); s.sold.Load() != 300 {
		t.Errorf("sold %d of 300", s.sold.Load())
	}
}

func TestSellsExactlyItsStock(t *testing.T) {
	t.Run("memory", func(t *testing.T) { sellsExactly(t, "") })
	for _, kind := range []servers.Kind{servers.Redis, servers.RedLock, servers.Etcd, servers.ZooKeeper, servers.MySQL, servers.Consul} {
		t.Run(string(kind), func(t *testing.T) { sellsExactly(t, servers.Need(t, kind, servers.Options{}).URL()+"?timeout=20") })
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
