package driver_test

import (
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/examples/driver"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func start(t *testing.T) (db *sql.DB, url string) {
	s := servers.Need(t, servers.Postgres, servers.Options{})
	db, err := sql.Open("pgx", s.URL())
	storetest.Must(t, err)
	t.Cleanup(func() { db.Close() })
	db.SetMaxOpenConns(32)
	db.SetMaxIdleConns(32)
	_, err = db.Exec(driver.Schema)
	storetest.Must(t, err)
	return db, strings.Replace(s.URL(), "postgres:", "table:", 1)
}

func startDatabase(t *testing.T) *sql.DB {
	db, _ := start(t)
	return db
}

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		const skew = 2 * time.Second
		return conformance.Store{Name: "table", Backend: driver.New(startDatabase(t), skew), Lateness: skew, Capacity: 2000}
	})
}

func TestItsURL(t *testing.T) {
	_, url := start(t)
	storetest.Exercise(t, storetest.ByURL(t, url))
}
