package integration

import (
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	_ "github.com/anylock/anylock/redlock"
)

func init() { logging.Disable() }

// store has five servers. Unless they log each write, those that are killed forget their votes.
func store(name string, durable bool) func(*testing.T) conformance.Store {
	return func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.RedLock, servers.Options{Nodes: 5, Durable: durable})
		two, three := storetest.Nodes(s.Nodes[:2]...), storetest.Nodes(s.Nodes[2:]...)
		faults := []conformance.Fault{storetest.Available(storetest.Kill("minority killed", s, two)), storetest.Kill("server killed", s, three)}
		if !durable {
			faults = append(storetest.RedisRefusals(t, s),
				storetest.Forgets(faults[0]), storetest.Forgets(faults[1]),
				storetest.Available(storetest.Pause("minority paused", s, two)),
				storetest.Pause("server paused", s, three),
				storetest.Restart(s),
				storetest.Wipe("server restarted empty", s, three))
		}
		store := storetest.Store(name, s, faults...)
		store.Capacity = 100_000
		return store
	}
}

func TestConformance(t *testing.T)        { conformance.Run(t, store("RedLock", false)) }
func TestConformanceDurable(t *testing.T) { conformance.Run(t, store("RedLock, logged", true)) }
