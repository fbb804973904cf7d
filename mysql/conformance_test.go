package mysql_test

import (
	"testing"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/servers"
	"github.com/anylock/anylock/internal/storetest"
	_ "github.com/anylock/anylock/mysql"
)

func store(name string, kind servers.Kind) func(*testing.T) conformance.Store {
	return func(t *testing.T) conformance.Store {
		s := servers.Need(t, kind, servers.Options{})
		return storetest.Store(name, s, storetest.Outages(s)...)
	}
}

func TestConformance(t *testing.T)        { conformance.Run(t, store("MySQL", servers.MySQL)) }
func TestConformanceMariaDB(t *testing.T) { conformance.Run(t, store("MariaDB", servers.MariaDB)) }
