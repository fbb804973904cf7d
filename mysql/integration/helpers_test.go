package integration

import (
	"database/sql"
	"strings"
	"testing"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

// direct returns a pool of the account with all rights, on the first node.
func direct(t *testing.T, s *servers.Store, params string) *sql.DB {
	return poolAt(t, s, s.Nodes[0].Addr, params)
}

func poolAt(t *testing.T, s *servers.Store, addr, params string, changes ...func(*gomysql.Config)) *sql.DB {
	config, err := gomysql.ParseDSN("tcp(" + addr + ")/anylock?" + params)
	storetest.Must(t, err)
	config.User, config.Passwd, config.TLS, config.Logger = s.User, s.Password, s.TLS(), &gomysql.NopLogger{}
	for _, change := range changes {
		change(config)
	}
	connector, err := gomysql.NewConnector(config)
	storetest.Must(t, err)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { db.Close() })
	return db
}

// eachKind runs a test on MySQL and on MariaDB at once, since it mostly sleeps.
func eachKind(t *testing.T, o servers.Options, test func(*testing.T, *servers.Store)) {
	for _, kind := range []servers.Kind{servers.MySQL, servers.MariaDB} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, servers.Need(t, kind, o))
		})
	}
}

func exec(t *testing.T, db *sql.DB, statement string, args ...any) {
	t.Helper()
	_, err := db.Exec(statement, args...)
	storetest.Must(t, err)
}

func ask[T any](t *testing.T, db *sql.DB, query string) (value T) {
	t.Helper()
	storetest.Must(t, db.QueryRowContext(storetest.Within(t), query).Scan(&value))
	return value
}

// setGlobal changes a variable for new connections, until the test ends.
func setGlobal(t *testing.T, db *sql.DB, name, value string) {
	t.Helper()
	exec(t, db, "SET GLOBAL "+name+" = "+value)
	t.Cleanup(func() { exec(t, db, "SET GLOBAL "+name+" = DEFAULT") })
}

// uncommitted runs a statement in a transaction that it leaves open, as an operator might.
func uncommitted(t *testing.T, db *sql.DB, statement string) *sql.Tx {
	t.Helper()
	tx, err := db.Begin()
	storetest.Must(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	_, err = tx.Exec(statement)
	storetest.Must(t, err)
	return tx
}

// says ends the test unless err is of a kind and contains a text.
func says(t *testing.T, err, kind error, text string) {
	t.Helper()
	if storetest.Is(t, err, kind); !strings.Contains(err.Error(), text) {
		t.Fatalf("the error does not say %q: %v", text, err)
	}
}
