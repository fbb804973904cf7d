package integration

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	_ "github.com/anylock/anylock/postgres"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		s := servers.Need(t, servers.Postgres, servers.Options{Nodes: 2})
		addr, switchover := storetest.Endpoint(t, s)
		return conformance.Store{Name: "PostgreSQL", URL: s.URLVia(addr), Addrs: []string{addr}, Capacity: 10_000,
			Faults: append(storetest.Outages(s), storetest.Restart(s), switchover, readOnly(s), outOfConnections(s))}
	})
}

func readOnly(s *servers.Store) conformance.Fault {
	set := func(value string) func(context.Context) error {
		return func(ctx context.Context) error {
			primary, err := s.Leader(ctx)
			if err != nil {
				return err
			}
			return reconfigure(ctx, s.URLVia(primary.Addr), "default_transaction_read_only", value)
		}
	}
	return conformance.Fault{Name: "store read-only", Inject: set("on"), Heal: set("off"), Refusal: "read-only"}
}

// outOfConnections takes all of the server's connections. Clients keep those that they have.
func outOfConnections(s *servers.Store) conformance.Fault {
	var taken []*pgconn.PgConn
	return conformance.Fault{Name: "out of connections", Renews: true,
		Inject: func(ctx context.Context) error {
			primary, err := s.Leader(ctx)
			for err == nil {
				var conn *pgconn.PgConn
				if conn, err = pgconn.Connect(ctx, s.URLVia(primary.Addr)); err == nil {
					taken = append(taken, conn)
				}
			}
			if strings.Contains(err.Error(), "too many clients") {
				return nil
			}
			return err
		},
		Heal: func(ctx context.Context) error {
			for _, conn := range taken {
				_ = conn.Close(ctx)
			}
			taken = nil
			return s.Settle(ctx)
		}}
}

func TestBehindATransactionPooler(t *testing.T) {
	server := servers.Need(t, servers.Postgres, servers.Options{})
	pooler := servers.Need(t, servers.PgBouncer, servers.Options{Upstream: server.Nodes[0].Addr})
	storetest.Check(t, pooler.URL())
}
