//go:build unix

package integration

import (
	"testing"
	"time"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/move"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

// In the ring each backend is once the old store and once the new. Kubernetes is slow to start, and moves as the rest of the kit does.
var ring = []string{"redis", "etcd", "mysql", "zookeeper", "postgres", "consul", "mongodb", "redlock", "nats", "raft", "file", "memory"}

func TestFleets(t *testing.T) {
	built := build(t)
	for i, from := range ring {
		to := ring[(i+1)%len(ring)]
		t.Run(from+" to "+to, func(t *testing.T) {
			t.Parallel()
			p := built
			if from == "memory" || to == "memory" {
				p = programs{}
			} else if from == "mongodb" || from == "nats" { // The first release has no driver for these.
				p.released = p.current
			}
			old, next := startStore(t, from), startStore(t, to)
			newFleet(t, p, old.url).move(old.url, next.url, old, next)
		})
	}
	t.Run("a rollback, a second move and a move back", func(t *testing.T) {
		t.Parallel()
		a, b, c := startStore(t, "redis"), startStore(t, "etcd"), startStore(t, "file")
		f := newFleet(t, built, a.url)
		abandoned := f.plan(a.url, b.url)
		f.rollOut(abandoned.During)
		f.copy(abandoned.During)
		for i := range f.members {
			f.replace(i, built.released, a.url, false)
		}
		url := a.url
		for _, next := range []string{b.url, c.url, a.url, storetest.With(a.url, "namespace=another"), b.url} {
			url = f.move(url, next)
		}
	})
}

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		old, next := servers.Need(t, servers.Redis, servers.Options{}), servers.Need(t, servers.Etcd, servers.Options{})
		urls, err := move.Plan(t.Context(), old.URL(), storetest.With(next.URL(), "timeout=20"), move.Flags{})
		storetest.Must(t, err)
		return conformance.Store{Name: "Redis to etcd", URL: urls.During, Addrs: append(old.Addrs(), next.Addrs()...), Lateness: 500 * time.Millisecond,
			Faults: []conformance.Fault{
				storetest.Pause("old store paused", old, storetest.Nodes(old.Nodes...)),
				storetest.Kill("new store killed", next, storetest.Nodes(next.Nodes...)),
				storetest.Restart(old),
			}}
	})
}

func TestAnAfterURLConforms(t *testing.T) {
	storetest.Check(t, storetest.With(servers.Need(t, servers.ZooKeeper, servers.Options{}).URL(), "token_base=70368744177664"))
}

// Redis releases a claim with its result, and Raft does not.
func TestAMoveBetweenUnlikeRecordersConforms(t *testing.T) {
	urls, err := move.Plan(t.Context(), startStore(t, "redis").url, startStore(t, "raft").url, move.Flags{})
	storetest.Must(t, err)
	storetest.Check(t, urls.During)
}
