package integration

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/anylock/anylock/conformance"
	_ "github.com/anylock/anylock/consul"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.Consul, servers.Options{Nodes: 3, Agents: 2})
		all, agent := storetest.Nodes(s.Nodes...), s.Agents[0]
		agentRestart := conformance.Fault{Name: "agent restarted", Planned: true, Available: true, Inject: agent.Stop,
			Heal: func(ctx context.Context) error { return errors.Join(agent.Restart(ctx), s.Settle(ctx)) }}
		store := storetest.Store("Consul", s, append(storetest.Failovers(s),
			storetest.Pause("server paused", s, all), storetest.Kill("server killed", s, all), storetest.Restart(s),
			agentRestart, storetest.Available(storetest.Kill("agent killed", s, storetest.Nodes(agent))))...)
		store.Lateness = 2 * time.Second // Consul waits for twice the TTL
		store.Capacity = 10_000
		return store
	})
}
