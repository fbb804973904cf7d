package storetest

import (
	"context"
	"net"
	"testing"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testing/servers"
)

// RedisRefusals are the faults in which every Redis server of a store is up, and refuses writes.
func RedisRefusals(t testing.TB, s *servers.Store) []conformance.Fault {
	send := func(command string) func(context.Context) error {
		return func(ctx context.Context) error { return s.Redis(ctx, command) }
	}
	full := conformance.Fault{Name: "store full", Renews: true, Refusal: "maxmemory",
		Inject: send("CONFIG SET maxmemory 1"), Heal: send("CONFIG SET maxmemory 0")}
	host, port, err := net.SplitHostPort(servers.Addresses(t, 1)[0])
	Must(t, err)
	readOnly := conformance.Fault{Name: "store read-only", Refusal: "READONLY",
		Inject: send("REPLICAOF " + host + " " + port), Heal: send("REPLICAOF NO ONE")}
	if s.Kind == servers.RedisSentinel || s.Kind == servers.RedisCluster { // where the roles are not ours to change
		readOnly.Refusal = "NOREPLICAS"
		readOnly.Inject, readOnly.Heal = send("CONFIG SET min-replicas-to-write 99"), send("CONFIG SET min-replicas-to-write 0")
	}
	return []conformance.Fault{full, readOnly}
}
