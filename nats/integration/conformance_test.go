package integration

import (
	"testing"
	"time"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	_ "github.com/anylock/anylock/nats"
)

func leastRights(t *testing.T) []string {
	return []string{"RIGHTS = " + storetest.LeastRights(t, "nats")}
}

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.NATS, servers.Options{Nodes: 3, Auth: true, Settings: leastRights(t)})
		store := storetest.Store("NATS", s, append(storetest.Failovers(s), storetest.Kill("server killed", s, storetest.Nodes(s.Nodes...)), storetest.Restart(s))...)
		store.Lateness, store.Capacity = time.Second, 2490
		return store
	})
}
