package servers

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

var everyVariant = flag.Bool("every-variant", false, "test every kind of store with every set of options")

type variant struct {
	kind Kind
	Options
}

func (v variant) String() string {
	name := fmt.Sprintf("%s/nodes=%d", v.kind, v.Nodes)
	if v.TLS {
		name += ",tls"
	}
	if v.Auth {
		name += ",auth"
	}
	if v.Durable {
		name += ",durable"
	}
	return name
}

// variants has the programs once by default; the drivers' tests use the rest.
func variants() []variant {
	if !*everyVariant {
		secure := Options{Nodes: 1, TLS: true, Auth: true}
		return []variant{
			{Redis, secure}, {Valkey, secure}, {Etcd, secure}, {ZooKeeper, secure},
			{MySQL, secure}, {MariaDB, secure}, {Consul, secure}, {Postgres, secure}, {MongoDB, secure}, {NATS, secure},
		}
	}
	var all []variant
	for _, kind := range slices.Sorted(maps.Keys(recipes)) {
		if kind == PgBouncer || kind == Kubernetes { // each needs a server behind it
			continue
		}
		for _, nodes := range recipes[kind].sizes {
			if nodes == 2 && kind != RedisSentinel { // a SQL pair has nobody to promote its replica
				continue
			}
			for bits := range 8 {
				o := Options{Nodes: nodes, TLS: bits&1 != 0, Auth: bits&2 != 0, Durable: bits&4 != 0}
				ignored := slices.Contains([]Kind{Etcd, ZooKeeper, MySQL, MariaDB}, kind) || kind == Consul && nodes > 1
				if !o.Durable || !ignored {
					all = append(all, variant{kind, o})
				}
			}
		}
	}
	return all
}

func TestFaults(t *testing.T) {
	for _, v := range variants() {
		t.Run(v.String(), func(t *testing.T) {
			s := Need(t, v.kind, v.Options)
			failsOver := v.Nodes > 1 && (v.kind != RedisCluster || v.Nodes > clusterPrimaries)
			n := leader(t, s)
			wantServing(t, n, true)

			check(t, n.Pause())
			wantServing(t, n, false)
			check(t, n.Resume())
			check(t, n.await(t.Context(), n.spec.ready))

			n = leader(t, s)
			if n.Wipe() == nil {
				t.Fatal("wiped a running node")
			}
			check(t, n.Pause())
			if failsOver && leader(t, s) == n {
				t.Fatal("a paused node leads")
			}
			check(t, n.Kill())
			wantServing(t, n, false)
			check(t, n.Restart(t.Context()))
			leader(t, s)

			check(t, n.Kill())
			if err := n.Wipe(); !errors.Is(err, errors.ErrUnsupported) {
				check(t, err)
			}
			check(t, n.Restart(t.Context()))
			wantServing(t, n, true)

			s.Close()
			wantServing(t, n, false)
			if exists(s.dir) {
				t.Errorf("Close left %s", s.dir)
			}
		})
	}
}

func leader(t *testing.T, s *Store) *Node {
	t.Helper()
	n, err := s.Leader(t.Context())
	if err != nil {
		t.Fatal(err, logTails(s.logFiles()))
	}
	return n
}

func wantServing(t *testing.T, n *Node, want bool) {
	t.Helper()
	timeout := 200 * time.Millisecond
	if want {
		timeout = serverTimeout
	}
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	if err := n.spec.ready(ctx); (err == nil) != want {
		t.Fatalf("probe of %s: %v; want serving = %t", n.name, err, want)
	}
}

func TestOnlyDurableDataSurvivesAndOnlyUntilWipe(t *testing.T) {
	for _, durable := range []bool{false, true} {
		n := Need(t, Redis, Options{Durable: durable}).Nodes[0]
		kept := func() bool {
			check(t, n.Restart(t.Context()))
			return n.redis(t.Context(), "GET key").has("value") == nil
		}
		check(t, n.redis(t.Context(), "SET key value").err)
		if kept() != durable {
			t.Errorf("Durable is %t, but kept is %t", durable, !durable)
		}
		check(t, n.Kill())
		check(t, n.Wipe())
		if kept() {
			t.Error("the key survived Wipe")
		}
	}
}

func TestRestartNeedsNoQuorum(t *testing.T) {
	s := Need(t, Etcd, Options{Nodes: 3})
	for _, n := range s.Nodes {
		check(t, n.Kill())
	}
	for _, n := range s.Nodes {
		check(t, n.Restart(t.Context()))
	}
	leader(t, s)
}

func TestFailedStartShowsTheLog(t *testing.T) {
	n := Need(t, Redis, Options{}).Nodes[0]
	n.spec.argv = append(n.spec.argv, "--no-such-setting", "1")
	if err := n.Restart(t.Context()); err == nil || !strings.Contains(err.Error(), "no-such-setting") {
		t.Fatalf("got %v, want the server's complaint", err)
	}
}

func TestMissingServer(t *testing.T) {
	t.Setenv("ANYLOCK_SERVERS", "process")
	t.Setenv("ANYLOCK_JARS", t.TempDir())
	if _, err := Start(t.Context(), ZooKeeper, Options{}); !errors.Is(err, ErrMissing) {
		t.Fatalf("got %v, want ErrMissing", err)
	}
}

func TestURL(t *testing.T) {
	const files = "tls_ca=%2Fca&tls_cert=%2Fcert&tls_key=%2Fkey"
	for _, tt := range []struct {
		kind           Kind
		tls            bool
		user, password string
		want           string
	}{
		{Valkey, true, "u", "p@", "rediss://u:p%40@a:1,b:2?" + files},
		{RedisSentinel, false, "", "", "redis+sentinel://a:1,b:2/0?master=anylock"},
		{RedisCluster, false, "", "", "redis+cluster://a:1,b:2"},
		{Etcd, true, "", "", "etcd://a:1,b:2?tls=true&" + files},
		{MariaDB, false, "u", "", "mysql://u@a:1,b:2/anylock"},
		{Consul, false, "", "secret", "consul://a:1,b:2?token=secret"},
	} {
		s := Store{
			Kind: tt.kind, User: tt.user, Password: tt.password,
			CA: "/ca", Cert: "/cert", Key: "/key", options: Options{TLS: tt.tls},
		}
		if got := s.URLVia("a:1", "b:2"); got != tt.want {
			t.Errorf("%s: got %s, want %s", tt.kind, got, tt.want)
		}
	}
}
