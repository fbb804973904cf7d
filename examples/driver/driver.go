// Package driver is the one that docs/drivers.md builds. It keeps locks in an SQL table, with nothing
// but conditional writes. For real use of PostgreSQL, package postgres is much faster.
package driver

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"net/url"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // for sql.Open

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/cas"
)

// Schema makes the table.
const Schema = `CREATE TABLE IF NOT EXISTS records (key text PRIMARY KEY, version text NOT NULL, value text NOT NULL)`

type store struct {
	db     *sql.DB
	prefix string
	close  func() error
}

func (s store) Get(ctx context.Context, key string) (r cas.Record, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT version, value FROM records WHERE key = $1`, key).Scan(&r.Version, &r.Value)
	if errors.Is(err, sql.ErrNoRows) {
		return cas.Record{}, nil
	}
	return r, err
}

func (s store) Swap(ctx context.Context, r cas.Record) (string, error) {
	next := rand.Text()
	if r.Version == "" {
		return next, s.change(ctx, `INSERT INTO records VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, r.Key, next, string(r.Value))
	}
	return next, s.change(ctx, `UPDATE records SET version = $2, value = $3 WHERE key = $1 AND version = $4`, r.Key, next, string(r.Value), r.Version)
}

func (s store) Delete(ctx context.Context, key, version string) error {
	return s.change(ctx, `DELETE FROM records WHERE key = $1 AND version = $2`, key, version)
}

func (s store) change(ctx context.Context, statement string, args ...any) error {
	result, err := s.db.ExecContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	rows, err := result.RowsAffected()
	if err == nil && rows == 0 {
		return cas.ErrConflict
	}
	return err
}

func (s store) List(ctx context.Context, cursor string) (records []cas.Record, next string, err error) {
	rows, err := s.db.QueryContext(ctx, `SELECT key, version, value FROM records WHERE key LIKE $1 AND key > $2 ORDER BY key LIMIT 200`, s.prefix+"%", cursor)
	if err != nil {
		return nil, "", err
	}
	defer rows.Close()
	for rows.Next() {
		var r cas.Record
		if err := rows.Scan(&r.Key, &r.Version, &r.Value); err != nil {
			return nil, "", err
		}
		records, next = append(records, r), r.Key
	}
	return records, next, rows.Err()
}

func (s store) Close(context.Context) error { return s.close() }

func config(skew time.Duration, open func(context.Context, string) (cas.Store, error)) cas.Config {
	return cas.Config{Name: "table", Open: open, Skew: skew, Requests: 8}
}

// New returns a backend over the caller's database, which it never closes.
func New(db *sql.DB, skew time.Duration) backend.Backend {
	return cas.New(config(skew, func(_ context.Context, prefix string) (cas.Store, error) {
		return store{db, prefix, func() error { return nil }}, nil
	}))
}

func init() { backend.Register("table", backend.Driver{Port: 5432, Open: openURL}) }

func openURL(u backend.URL) (backend.Backend, error) {
	if u.TLS != nil {
		return nil, errors.New("this driver has no TLS")
	}
	return cas.New(config(time.Minute, func(ctx context.Context, prefix string) (cas.Store, error) {
		user, password, err := u.Login(ctx)
		if err != nil {
			return nil, err
		}
		source := url.URL{Scheme: "postgres", User: url.UserPassword(user, password), Host: strings.Join(u.Hosts, ","), Path: u.Path}
		db, err := sql.Open("pgx", source.String())
		if err != nil {
			return nil, err
		}
		db.SetMaxIdleConns(32)
		return store{db, prefix, db.Close}, nil
	})), nil
}
