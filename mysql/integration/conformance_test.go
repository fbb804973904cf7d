package integration

import (
	"context"
	"database/sql"
	"testing"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	_ "github.com/anylock/anylock/mysql"
)

func store(name string, kind servers.Kind) func(*testing.T) conformance.Store {
	return func(t *testing.T) conformance.Store {
		s := servers.Need(t, kind, servers.Options{Nodes: 2})
		addr, switchover := storetest.Endpoint(t, s)
		faults := append(storetest.Outages(s), storetest.Restart(s), switchover, readOnly(t, s))
		return conformance.Store{Name: name, URL: s.URLVia(addr), Addrs: []string{addr}, Faults: faults}
	}
}

// readOnly sets read_only on the primary, which the server does not apply to the tests' account.
func readOnly(t *testing.T, s *servers.Store) conformance.Fault {
	var primary *sql.DB
	return conformance.Fault{Name: "store read-only", Refusal: "read-only",
		Inject: func(ctx context.Context) error {
			leader, err := s.Leader(ctx)
			if err != nil {
				return err
			}
			primary = poolAt(t, s, leader.Addr, "")
			_, err = primary.ExecContext(ctx, "SET GLOBAL read_only = ON")
			return err
		},
		Heal: func(ctx context.Context) error {
			if primary == nil {
				return nil
			}
			defer primary.Close()
			_, err := primary.ExecContext(ctx, "SET GLOBAL read_only = OFF")
			primary = nil
			return err
		}}
}

func TestConformance(t *testing.T)        { conformance.Run(t, store("MySQL", servers.MySQL)) }
func TestConformanceMariaDB(t *testing.T) { conformance.Run(t, store("MariaDB", servers.MariaDB)) }
