package redlock_test

import (
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/servers"
	"github.com/anylock/anylock/internal/storetest"
	_ "github.com/anylock/anylock/redlock"
)

func init() { logging.Disable() }

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.RedLock, servers.Options{Nodes: 5, Durable: true})
		two, three := storetest.Nodes(s.Nodes[:2]...), storetest.Nodes(s.Nodes[2:]...)
		return storetest.Store("RedLock", s,
			storetest.Available(storetest.Kill("minority killed", s, two)),
			storetest.Available(storetest.Pause("minority paused", s, two)),
			storetest.Kill("server restarted", s, three),
			storetest.Pause("server paused", s, three),
			storetest.Wipe("server restarted empty", s, three))
	})
}
