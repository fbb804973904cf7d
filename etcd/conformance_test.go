package etcd_test

import (
	"fmt"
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
		faults := append(storetest.Outages(s), storetest.Failovers(s)...)
		for i := range faults {
			faults[i].Forgets = faults[i].Name == "leader paused" && revokesWhenDeposed(t, s)
		}
		store := storetest.Store("etcd", s, faults...)
		store.Lateness = 500 * time.Millisecond
		return store
	})
}

// revokesWhenDeposed says whether a leader that wakes from a pause can revoke leases
// which its successor has renewed: https://github.com/etcd-io/etcd/issues/15247.
func revokesWhenDeposed(t *testing.T, s *servers.Store) bool {
	status, err := direct(t, s).Status(t.Context(), s.Nodes[0].Addr)
	storetest.Must(t, err)
	var minor, patch int
	fmt.Sscanf(status.Version, "3.%d.%d", &minor, &patch)
	return minor == 4 && patch < 31 || minor == 5 && patch < 13
}
