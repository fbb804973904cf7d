package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
)

// maxSQLConnections stays under the default limits of both servers.
const maxSQLConnections = 80

// A dialect has the statements of the locks that people write by hand.
type dialect struct {
	open                   func(s *site, addr string) (*sql.DB, error)
	create, insert, remove string // of a lock table
	lock, unlock           string // of the locks that belong to a connection
}

var mysqlDialect = dialect{
	open: func(s *site, addr string) (*sql.DB, error) {
		return sql.Open("mysql", s.User+"@tcp("+addr+")/anylock?interpolateParams=true")
	},
	create: "CREATE TABLE IF NOT EXISTS locks (name VARBINARY(64) PRIMARY KEY, owner VARBINARY(32), expires DATETIME(6))",
	insert: "INSERT IGNORE INTO locks VALUES (?, ?, UTC_TIMESTAMP(6) + INTERVAL 15 SECOND)",
	remove: "DELETE FROM locks WHERE name = ? AND owner = ?",
	lock:   "SELECT GET_LOCK(?, 60)",
	unlock: "SELECT RELEASE_LOCK(?)",
}

var postgresDialect = dialect{
	open:   func(s *site, addr string) (*sql.DB, error) { return sql.Open("pgx", s.URLVia(addr)) },
	create: "CREATE TABLE IF NOT EXISTS locks (name text PRIMARY KEY, owner text, expires timestamptz)",
	insert: "INSERT INTO locks VALUES ($1, $2, now() + interval '15 s') " +
		"ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, expires = excluded.expires WHERE locks.expires < now()",
	remove: "DELETE FROM locks WHERE name = $1 AND owner = $2",
	lock:   "SELECT true FROM pg_advisory_lock(hashtextextended($1, 0))",
	unlock: "SELECT pg_advisory_unlock(hashtextextended($1, 0))",
}

func (d dialect) connect(s *site, addr string, later *cleanups) (*sql.DB, error) {
	db, err := d.open(s, addr)
	if err == nil {
		db.SetMaxOpenConns(maxSQLConnections)
		db.SetMaxIdleConns(maxSQLConnections)
		later.add(closing(db))
	}
	return db, err
}

func (d dialect) lockTable() contender {
	return contender{name: "a lock table", role: baseline, connect: func(ctx context.Context, s *site, addrs []string, later *cleanups) (client, error) {
		db, err := d.connect(s, addrs[0], later)
		if err != nil {
			return nil, err
		}
		_, err = db.ExecContext(ctx, d.create)
		return func(name string) (lock, error) {
			owner := rand.Text()
			// Inserts that wait for one deleted row can deadlock, and either side may lose.
			untilChanged := func(ctx context.Context, statement string) error {
				for ; ctx.Err() == nil; time.Sleep(retry) {
					if result, err := db.ExecContext(ctx, statement, name, owner); err == nil {
						if n, _ := result.RowsAffected(); n == 1 {
							return nil
						}
					}
				}
				return ctx.Err()
			}
			return func(ctx context.Context) (func() error, error) {
				return func() error { return untilChanged(ctx, d.remove) }, untilChanged(ctx, d.insert)
			}, nil
		}, err
	}}
}

// sessionLocks have no TTL, token or durability, and take a connection each.
func (d dialect) sessionLocks(name string) contender {
	return contender{name: name, role: aside, connect: func(ctx context.Context, s *site, addrs []string, later *cleanups) (client, error) {
		db, err := d.connect(s, addrs[0], later)
		return func(name string) (lock, error) {
			conn, err := db.Conn(ctx)
			if err != nil {
				return nil, err
			}
			later.add(closing(conn))
			ask := func(ctx context.Context, query string) error {
				var ok bool
				if err := conn.QueryRowContext(ctx, query, name).Scan(&ok); err != nil || ok {
					return err
				}
				return errors.New(query + " failed")
			}
			return func(ctx context.Context) (func() error, error) {
				return func() error { return ask(ctx, d.unlock) }, ask(ctx, d.lock)
			}, nil
		}, err
	}}
}
