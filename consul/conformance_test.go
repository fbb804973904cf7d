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
		all := storetest.Nodes(s.Nodes...)
		// A leader deregisters an agent that is not yet back, and that ends its sessions.
		restart := storetest.Kill("server restarted", s, all)
		restart.Forgets = true
		store := storetest.Store("Consul", s, append(storetest.Failovers(s), storetest.Pause("server paused", s, all), restart)...)
		store.Lateness = 2 * time.Second // Consul waits for twice the TTL
		return store
	})
}
