// Package mysql keeps locks in tables of MySQL or MariaDB.
//
//	mysql://user:password@host:3306/database
//
// It also takes a DSN of go-sql-driver/mysql, and its parameters. The tables are made at
// first use. For an account that may not do that, apply [Schema] beforehand.
package mysql

import (
	"database/sql"
	_ "embed" // for the schema
	"errors"

	"github.com/anylock/anylock/backend"
)

//go:embed schema.sql
var schema string

// Schema returns the statements that make anylock's tables.
func Schema() string { return schema }

// New returns a backend over a pool of go-sql-driver/mysql connections. They must all go to the
// primary, have a default database, and commit each statement by themselves. anylock never closes the
// pool. If the pool is limited to three or more connections, anylock keeps one of them while it holds
// or waits for a lock.
func New(db *sql.DB) backend.Backend {
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		if db == nil {
			return nil, errors.New("the *sql.DB is nil")
		}
		return connect(db, false, s), nil
	})
}
