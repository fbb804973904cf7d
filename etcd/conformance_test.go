package etcd_test

import (
	"testing"
	"time"

	"github.com/anylock/anylock/conformance"
	_ "github.com/anylock/anylock/etcd"
	"github.com/anylock/anylock/internal/servers"
	"github.com/anylock/anylock/internal/storetest"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.Etcd, servers.Options{Nodes: 3})
		store := storetest.Store("etcd", s, append(storetest.Outages(s), storetest.Failovers(s)...)...)
		store.Lateness = 500 * time.Millisecond
		return store
	})
}
