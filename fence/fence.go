// Package fence protects rows in MySQL, MariaDB or PostgreSQL from a holder that
// has lost its lock and does not know it yet, such as one that was paused.
//
// [Fence.Do] and [Fence.Guard] check a fencing token. [Fence.Update] needs no lock.
package fence

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/anylock/anylock/backend"
)

// ErrStale says that the resource has seen a higher token, or that the token is a
// local lease's. The transaction must be rolled back.
var ErrStale = errors.New("stale fencing token")

const maxResource = 512

// A Dialect is a kind of database.
type Dialect string

// The dialects. MySQL is for MariaDB too.
const (
	MySQL    Dialect = "mysql"
	Postgres Dialect = "postgres"
)

type statements struct {
	schema, raise, read string
	quote               string
	first, second       string // placeholders
}

var dialects = map[Dialect]statements{
	MySQL: {
		schema: "CREATE TABLE IF NOT EXISTS anylock_fences (resource VARBINARY(512) PRIMARY KEY, token BIGINT NOT NULL) ENGINE = InnoDB",
		raise:  "INSERT INTO anylock_fences (resource, token) VALUES (?, ?) ON DUPLICATE KEY UPDATE token = GREATEST(token, VALUES(token))",
		read:   "SELECT token FROM anylock_fences WHERE resource = ? FOR UPDATE",
		quote:  "`", first: "?", second: "?",
	},
	Postgres: {
		schema: "CREATE TABLE IF NOT EXISTS anylock_fences (resource bytea PRIMARY KEY, token bigint NOT NULL)",
		raise:  "INSERT INTO anylock_fences AS f VALUES ($1, $2) ON CONFLICT (resource) DO UPDATE SET token = greatest(f.token, excluded.token)",
		read:   "SELECT token FROM anylock_fences WHERE resource = $1",
		quote:  `"`, first: "$1", second: "$2",
	},
}

// A Fence keeps the highest token of each resource in the table anylock_fences. It
// is safe for concurrent use.
type Fence struct {
	db  *sql.DB
	sql statements
}

// New returns the Fence of a database. It sends nothing.
func New(db *sql.DB, d Dialect) (*Fence, error) {
	s, ok := dialects[d]
	if !ok || db == nil {
		return nil, fmt.Errorf("fence: %w: New needs a database, and the dialect MySQL or Postgres", backend.ErrInvalid)
	}
	return &Fence{db, s}, nil
}

// Schema returns the statement that makes the table, for your migrations.
func (f *Fence) Schema() string { return f.sql.schema }

// Guard raises the resource's token, or gives [ErrStale] if that is already higher.
// It keeps other holders' transactions out until tx ends.
//
// It must be tx's first statement, and all that the work reads must be read in tx.
// A check made only at the write lets a late holder's write land between the next
// holder's read and its write.
//
// A resource is 1 to 512 bytes, and is usually the lock's name. All its tokens must
// come from exclusive leases on one lock in one store.
func (f *Fence) Guard(ctx context.Context, tx *sql.Tx, resource string, token int64) error {
	if resource == "" || len(resource) > maxResource {
		return fmt.Errorf("fence: %w: a resource must be 1 to %d bytes, not %d", backend.ErrInvalid, maxResource, len(resource))
	}
	if token < 1 {
		return fmt.Errorf("fence %.80q: %w: %d is not from a store", resource, ErrStale, token)
	}
	var highest int64
	_, err := tx.ExecContext(ctx, f.sql.raise, []byte(resource), token)
	if err == nil {
		err = tx.QueryRowContext(ctx, f.sql.read, []byte(resource)).Scan(&highest)
	}
	if err == nil && highest > token {
		err = fmt.Errorf("%w: %d is below %d", ErrStale, token, highest)
	}
	if err != nil {
		return fmt.Errorf("fence %.80q: %w", resource, err)
	}
	return nil
}

// Do runs fn in a transaction that starts with [Fence.Guard], and commits it if fn
// returns nil.
func (f *Fence) Do(ctx context.Context, resource string, token int64, fn func(*sql.Tx) error) error {
	return f.transact(ctx, func(tx *sql.Tx) error {
		if err := f.Guard(ctx, tx, resource, token); err != nil {
			return err
		}
		return fn(tx)
	})
}

func (f *Fence) transact(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := f.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after a commit
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}
