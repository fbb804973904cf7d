// Package postgres keeps locks in tables of PostgreSQL.
//
//	postgres://user:password@host:5432/database
//
// It also takes sslmode, as libpq does, and the usual PG* variables. The tables are
// made at first use. For an account that may not do that, apply [Schema] beforehand.
package postgres

import (
	"cmp"
	"crypto/tls"
	_ "embed" // for the schema
	"errors"
	"net"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anylock/anylock/backend"
)

//go:embed schema.sql
var schema string

// Schema returns the statements that make anylock's tables, in the first schema of the
// search_path. Apply them once in a database: two sets of tables do not exclude each other.
func Schema() string { return schema }

func init() {
	for _, scheme := range []string{"postgres", "postgresql"} {
		backend.Register(scheme, backend.Driver{Port: 5432, Params: []string{"sslmode"}, Open: open})
	}
}

// New returns a backend over a pool of connections to the primary. With the pool's
// settings, a client opens a connection of its own to renew on, so that a busy pool loses
// no lease, and another to listen on once a call has waited. anylock never closes the pool.
func New(pool *pgxpool.Pool) backend.Backend {
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		if pool == nil {
			return nil, errors.New("the pool is nil")
		}
		return connect(pool.Config(), pool, s)
	})
}

func open(u backend.URL) (backend.Backend, error) {
	query := url.Values{}
	if mode := u.Params["sslmode"]; mode != "" && u.TLS != nil {
		return nil, errors.New("give either sslmode or the tls parameters")
	} else if mode != "" {
		query.Set("sslmode", mode)
	} else if u.TLS != nil {
		query.Set("sslmode", "require") // its settings are replaced below
	}
	if len(u.Hosts) > 1 {
		query.Set("target_session_attrs", "read-write")
	}
	plain := url.URL{Scheme: "postgres", Host: strings.Join(u.Hosts, ","), Path: u.Path, RawQuery: query.Encode()}
	if u.User != "" {
		plain.User = url.User(u.User)
	}
	config, err := pgxpool.ParseConfig(plain.String())
	if err != nil {
		return nil, err
	}
	server := &config.ConnConfig.Config
	if u.Password != "" {
		server.Password = u.Password
	}
	if u.TLS != nil {
		secure := func(host string) *tls.Config {
			t := u.TLS.Clone()
			t.ServerName = cmp.Or(t.ServerName, host)
			return t
		}
		server.TLSConfig = secure(server.Host)
		for _, other := range server.Fallbacks {
			other.TLSConfig = secure(other.Host)
		}
	}
	server.DialFunc = new(net.Dialer).DialContext
	return backend.Func(func(s backend.Settings) (backend.Conn, error) { return connect(config.Copy(), nil, s) }), nil
}
