package storetest

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testing/relay"
	"github.com/anylock/anylock/internal/testing/servers"
)

// A Pick chooses the nodes that a fault strikes.
type Pick func(context.Context) ([]*servers.Node, error)

// Nodes picks the given nodes.
func Nodes(nodes ...*servers.Node) Pick {
	return func(context.Context) ([]*servers.Node, error) { return nodes, nil }
}

// Leader picks the leader or primary of the moment.
func Leader(s *servers.Store) Pick {
	return func(ctx context.Context) ([]*servers.Node, error) {
		leader, err := s.Leader(ctx)
		return []*servers.Node{leader}, err
	}
}

func fault(name string, s *servers.Store, pick Pick, strike func(*servers.Node) error, mend func(*servers.Node, context.Context) error) conformance.Fault {
	var struck []*servers.Node
	return conformance.Fault{
		Name: name,
		Inject: func(ctx context.Context) error {
			nodes, err := pick(ctx)
			for _, n := range nodes {
				if err == nil {
					struck, err = append(struck, n), strike(n)
				}
			}
			return err
		},
		Heal: func(ctx context.Context) (err error) {
			errs := make(chan error)
			for _, n := range struck { // together, as a quorum needs
				go func() { errs <- mend(n, ctx) }()
			}
			for range struck {
				err = errors.Join(err, <-errs)
			}
			struck = nil
			if err == nil {
				err = s.Settle(ctx)
			}
			return err
		},
	}
}

// Pause stops nodes, and lets them go on.
func Pause(name string, s *servers.Store, pick Pick) conformance.Fault {
	return fault(name, s, pick, (*servers.Node).Pause, func(n *servers.Node, _ context.Context) error { return n.Resume() })
}

// Kill kills nodes, and restarts them.
func Kill(name string, s *servers.Store, pick Pick) conformance.Fault {
	return fault(name, s, pick, (*servers.Node).Kill, (*servers.Node).Restart)
}

// Wipe kills nodes, and restarts them empty.
func Wipe(name string, s *servers.Store, pick Pick) conformance.Fault {
	return Forgets(fault(name, s, pick, func(n *servers.Node) error { return errors.Join(n.Kill(), n.Wipe()) }, (*servers.Node).Restart))
}

// Available marks a fault that the store serves through.
func Available(f conformance.Fault) conformance.Fault {
	f.Available = true
	return f
}

// Forgets marks a fault in which the store may forget a grant.
func Forgets(f conformance.Fault) conformance.Fault {
	f.Forgets = true
	return f
}

// Outages are the faults that stop a whole store for a while.
func Outages(s *servers.Store) []conformance.Fault {
	return []conformance.Fault{Pause("server paused", s, Nodes(s.Nodes...)), Kill("server killed", s, Nodes(s.Nodes...))}
}

// Failovers are the faults that make a cluster choose another leader.
func Failovers(s *servers.Store) []conformance.Fault {
	return []conformance.Fault{Available(Kill("leader killed", s, Leader(s))), Available(Pause("leader paused", s, Leader(s)))}
}

// Restart shuts each agent and each node down in good order and starts it again, one
// at a time, and lets the store settle in between.
func Restart(s *servers.Store) conformance.Fault {
	nodes := slices.Concat(s.Agents, s.Nodes)
	f := conformance.Fault{Name: "rolling restart", Planned: true, Heal: s.Settle}
	if len(nodes) == 1 {
		f.Name = "planned restart"
	}
	f.Inject = func(ctx context.Context) error {
		for _, n := range nodes {
			if err := n.Stop(ctx); err != nil {
				return err
			}
			if err := errors.Join(n.Restart(ctx), s.Settle(ctx)); err != nil {
				return err
			}
		}
		return nil
	}
	return f
}

// Endpoint returns an address that follows a replicated pair's primary as a DNS name
// would, and the switchover that moves it. Open connections stay on the old primary.
func Endpoint(t testing.TB, s *servers.Store) (addr string, switchover conformance.Fault) {
	primary, err := s.Leader(t.Context())
	Must(t, err)
	endpoint := Relay(t, primary.Addr)
	return endpoint.Addr(), conformance.Fault{Name: "switchover", Planned: true, Available: true, Heal: s.Settle,
		Inject: func(ctx context.Context) error {
			primary, err := s.SwitchOver(ctx)
			if err == nil {
				endpoint.Retarget(primary.Addr)
			}
			return err
		}}
}

// Relay returns a relay to addr that lives until the test ends.
func Relay(t testing.TB, addr string) *relay.Relay {
	r, err := relay.Start(addr)
	Must(t, err)
	t.Cleanup(r.Close)
	return r
}

// PacesItsDials checks that calls of several kinds, which are repeated as soon as they fail, do
// not flood a server that refuses connections. The client paces each kind only by itself.
func PacesItsDials(t *testing.T, s *servers.Store) {
	const mostPerSecond = 200
	route := Relay(t, s.Nodes[0].Addr)
	c := Open(t, s.URLVia(route.Addr()))
	route.Refuse()
	Flood(t, 32, func(ctx context.Context, i int) {
		for name := strconv.Itoa(i); ctx.Err() == nil; {
			if i%2 == 0 {
				_, _ = c.Inspect(ctx, name)
			} else {
				_, _ = c.Lock(ctx, name)
			}
		}
	})
	before, start := route.Accepted(), time.Now()
	time.Sleep(2 * time.Second)
	rate := float64(route.Accepted()-before) / time.Since(start).Seconds()
	if rate > mostPerSecond {
		t.Errorf("one client made %.0f connections a second", rate)
	}
}

// ReplacesAHungConnection checks that LocalFallback does not start when the one connection that all
// requests share goes silent. It gives the client only the first server.
func ReplacesAHungConnection(t *testing.T, s *servers.Store) {
	route := Relay(t, s.Nodes[0].Addr)
	c := Open(t, s.URLVia(route.Addr()), anylock.WithTimeout(3*time.Second))
	Lock(t, Open(t, s.URL()), "x")
	Must(t, c.Unlock(t.Context(), Lock(t, c, "warm")))
	relay.HangOne(route)
	if lease, err := c.TryLock(t.Context(), "x", anylock.LocalFallback()); err == nil {
		t.Fatalf("a second holder got in; local: %t", lease.Local())
	}
	Busy(t, c, "x")
}
