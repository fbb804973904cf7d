// Package storetest has what the tests of anylock's own drivers share.
package storetest

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/servers"
)

// Store describes running servers to the conformance suite.
func Store(name string, s *servers.Store, faults ...conformance.Fault) conformance.Store {
	store := conformance.Store{Name: name, URL: s.URL(), Faults: faults}
	if s.Kind != servers.RedisSentinel && s.Kind != servers.RedisCluster { // those redirect their clients
		store.Addrs = s.Addrs()
	}
	return store
}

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
				_, err = s.Leader(ctx)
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
	f := fault(name, s, pick, func(n *servers.Node) error { return errors.Join(n.Kill(), n.Wipe()) }, (*servers.Node).Restart)
	f.Forgets = true
	return f
}

// Available marks a fault that the store serves through.
func Available(f conformance.Fault) conformance.Fault {
	f.Available = true
	return f
}

// Outages are the faults that stop a whole store for a while.
func Outages(s *servers.Store) []conformance.Fault {
	return []conformance.Fault{Pause("server paused", s, Nodes(s.Nodes...)), Kill("server restarted", s, Nodes(s.Nodes...))}
}

// Failovers are the faults that make a cluster choose another leader.
func Failovers(s *servers.Store) []conformance.Fault {
	return []conformance.Fault{Available(Kill("leader killed", s, Leader(s))), Available(Pause("leader paused", s, Leader(s)))}
}

// Open returns a client that lives until the test ends.
func Open(t testing.TB, url string, opts ...anylock.ClientOption) *anylock.Client {
	t.Helper()
	if !strings.Contains(url, "timeout=") { // a server that has just started can be slow
		opts = append([]anylock.ClientOption{patient}, opts...)
	}
	c, err := anylock.Open(t.Context(), url, opts...)
	Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Check runs the conformance cases that need no fault.
func Check(t *testing.T, url string) {
	t.Helper()
	results, err := conformance.Check(t.Context(), url, nil)
	Must(t, err)
	for _, r := range results {
		for _, failure := range r.Failures {
			t.Errorf("%s: %s", r.Case, failure)
		}
	}
}
