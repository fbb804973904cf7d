package consul_test

import (
	"testing"
	"time"

	"github.com/anylock/anylock/conformance"
	_ "github.com/anylock/anylock/consul"
	"github.com/anylock/anylock/internal/servers"
	"github.com/anylock/anylock/internal/storetest"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.Consul, servers.Options{Nodes: 3})
		store := storetest.Store("Consul", s, append(storetest.Outages(s), storetest.Failovers(s)...)...)
		store.Lateness = 2 * time.Second // Consul waits for twice the TTL
		return store
	})
}
