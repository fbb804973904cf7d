// Package postgres keeps locks in tables of PostgreSQL.
//
//	postgres://user:password@host:5432/database
//
// It also takes the parameters of libpq and pgx, and the usual PG* variables. The tables
// are made at first use. For an account that may not do that, apply [Schema] beforehand.
package postgres

import (
	_ "embed" // for the schema
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anylock/anylock/backend"
)

//go:embed schema.sql
var schema string

// Schema returns the statements that make anylock's tables, in the first schema of the
// search_path. Apply them once in a database: two sets of tables do not exclude each other.
func Schema() string { return schema }

// New returns a backend over a pool of connections to the primary. While the pool is busy, a client
// opens up to four connections of its own for renewals and releases, so that it loses no lease. It
// opens one more to listen on once a call has waited. All of these use the pool's settings. anylock
// never closes the pool.
func New(pool *pgxpool.Pool) backend.Backend {
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		if pool == nil {
			return nil, errors.New("the pool is nil")
		}
		return connect(pool.Config(), pool, s)
	})
}
