package zookeeper_test

import (
	"testing"
	"time"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/servers"
	"github.com/anylock/anylock/internal/storetest"
	_ "github.com/anylock/anylock/zookeeper"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.ZooKeeper, servers.Options{Nodes: 3})
		store := storetest.Store("ZooKeeper", s, append(storetest.Outages(s), storetest.Failovers(s)...)...)
		store.Lateness = 200 * time.Millisecond // a tick
		return store
	})
}
