package integration

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	_ "github.com/anylock/anylock/zookeeper"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.ZooKeeper, servers.Options{Nodes: 3})
		store := storetest.Store("ZooKeeper", s, slices.Concat(storetest.Outages(s), storetest.Failovers(s),
			[]conformance.Fault{storetest.Restart(s), readOnly(s)})...)
		store.Lateness = 200 * time.Millisecond // a tick
		store.Capacity = 100_000                // with short names
		return store
	})
}

// readOnly leaves one server, which serves reads to the clients that ask for that.
func readOnly(s *servers.Store) conformance.Fault {
	f := storetest.Kill("store read-only", s, storetest.Nodes(s.Nodes...))
	killAll := f.Inject
	f.Inject = func(ctx context.Context) error {
		if err := killAll(ctx); err != nil {
			return err
		}
		return s.Nodes[0].RestartReadOnly(ctx)
	}
	f.Refusal = "read-only"
	return f
}
