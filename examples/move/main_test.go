package main

import (
	"testing"

	"github.com/anylock/anylock/internal/move"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func sellsThrough(t *testing.T, from, to string) {
	urls, err := move.Plan(t.Context(), from, to, move.Flags{})
	storetest.Must(t, err)
	r := rollout{from: from, to: to, shop: shop{stock: 2000}}
	storetest.Must(t, r.run(t.Context()))
	if status, err := move.Status(t.Context(), urls.During, move.Flags{}); status.Phase != move.Switched {
		t.Errorf("the sale was over before the switch: %+v, %v", status, err)
	}
}

func TestSellsExactlyItsStock(t *testing.T) { sellsThrough(t, "mem://old", "mem://new") }

func TestSellsExactlyItsStockFromRedisToEtcd(t *testing.T) {
	old, next := servers.Need(t, servers.Redis, servers.Options{}), servers.Need(t, servers.Etcd, servers.Options{})
	sellsThrough(t, old.URL()+"?timeout=20", next.URL()+"?timeout=20")
}
