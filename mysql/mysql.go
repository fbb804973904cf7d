// Package mysql keeps locks in tables of MySQL or MariaDB.
//
//	mysql://user:password@host:3306/database
//
// The tables are made at first use. For an account that may not do that, apply
// [Schema] beforehand.
package mysql

import (
	"database/sql"
	_ "embed" // for the schema
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock/backend"
)

//go:embed schema.sql
var schema string

// Schema returns the statements that make anylock's tables.
func Schema() string { return schema }

func init() {
	backend.Register("mysql", backend.Driver{Port: 3306, Open: open})
}

// New returns a backend over a pool of go-sql-driver/mysql connections. They must
// all go to the primary, have a default database, and commit each statement by
// themselves. anylock never closes the pool. If the pool is limited to two or more
// connections, anylock keeps one of them while it holds or waits for a lock.
func New(db *sql.DB) backend.Backend {
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		if db == nil {
			return nil, errors.New("the *sql.DB is nil")
		}
		return connect(db, false, s), nil
	})
}

func open(u backend.URL) (backend.Backend, error) {
	database := strings.TrimPrefix(u.Path, "/")
	switch {
	case len(u.Hosts) != 1:
		return nil, errors.New("the URL must have one host, the primary, as in mysql://user@localhost/database")
	case database == "":
		return nil, errors.New("the URL must name a database, as in mysql://user@localhost/database")
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		config := mysql.NewConfig()
		config.Net, config.Addr, config.DBName = "tcp", u.Hosts[0], database
		config.User, config.Passwd, config.TLS = u.User, u.Password, u.TLS.Clone()
		config.Logger, config.Timeout = &mysql.NopLogger{}, s.Timeout
		config.MultiStatements = true // for an acquire in one round trip
		config.Params = map[string]string{"autocommit": "1"}
		maps.Copy(config.Params, shortWaits)
		connector, err := mysql.NewConnector(config)
		if err != nil {
			return nil, err
		}
		db := sql.OpenDB(connector)
		db.SetMaxOpenConns(maxRequests)
		db.SetConnMaxIdleTime(time.Minute)
		return connect(db, true, s), nil
	}), nil
}
