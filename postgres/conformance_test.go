package postgres_test

import (
	"testing"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/servers"
	"github.com/anylock/anylock/internal/storetest"
	_ "github.com/anylock/anylock/postgres"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.Postgres, servers.Options{})
		return storetest.Store("PostgreSQL", s, storetest.Outages(s)...)
	})
}

func TestBehindATransactionPooler(t *testing.T) {
	server := servers.Need(t, servers.Postgres, servers.Options{})
	pooler := servers.Need(t, servers.PgBouncer, servers.Options{Upstream: server.Nodes[0].Addr})
	storetest.Check(t, pooler.URL())
}
