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
	"github.com/anylock/anylock/internal/pace"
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
	schema, raise string
	read          string // empty if raise returns the token
	quote         string
	first, second string // placeholders
}

// postgresSchema makes no second table by accident. The default search_path starts with the
// role's own schema, so each role would get a table, and miss the others' tokens. The
// advisory lock puts roles that start together in turn.
const postgresSchema = `DO $$
DECLARE
  home name;
BEGIN
  PERFORM pg_advisory_xact_lock(7020662571904623360);
  SELECT nspname INTO home FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relname = 'anylock_fences' AND relpersistence <> 't'
  ORDER BY array_position(current_schemas(false), nspname), nspname;
  IF home IS NULL OR strpos(current_setting('search_path'), '$user') = 0 THEN
    CREATE TABLE IF NOT EXISTS anylock_fences (resource bytea PRIMARY KEY, token bigint NOT NULL);
  ELSIF home <> ALL (current_schemas(false)) THEN
    RAISE 'anylock_fences is already in the schema %, which the role % does not search or may not use', home, current_user
      USING HINT = 'Grant it rights there and put that schema in its search_path. For a separate table, set search_path to its schema.';
  END IF;
END $$`

var dialects = map[Dialect]statements{
	MySQL: {
		schema: "CREATE TABLE IF NOT EXISTS anylock_fences (resource VARBINARY(512) PRIMARY KEY, token BIGINT NOT NULL) ENGINE = InnoDB",
		raise:  "INSERT INTO anylock_fences (resource, token) VALUES (?, ?) ON DUPLICATE KEY UPDATE token = GREATEST(token, VALUES(token))",
		read:   "SELECT token FROM anylock_fences WHERE resource = ? FOR UPDATE",
		quote:  "`", first: "?", second: "?",
	},
	Postgres: {
		schema: postgresSchema,
		// A separate SELECT could make serializable transactions on other resources conflict.
		raise: "INSERT INTO anylock_fences AS f VALUES ($1, $2) ON CONFLICT (resource) DO UPDATE SET token = greatest(f.token, excluded.token) RETURNING token",
		quote: `"`, first: "$1", second: "$2",
	},
}

// A Fence keeps the highest token of each resource in the table anylock_fences. It
// is safe for concurrent use.
type Fence struct {
	db  *sql.DB
	sql statements
}

// New returns the Fence of a database. It makes no request to the database.
func New(db *sql.DB, d Dialect) (*Fence, error) {
	s, ok := dialects[d]
	if !ok || db == nil {
		return nil, fmt.Errorf("fence: %w: New needs a database, and the dialect MySQL or Postgres", backend.ErrInvalid)
	}
	return &Fence{db, s}, nil
}

// Schema returns the statement that makes the table, for your migrations. All who write
// to a resource must use one table, so with PostgreSQL's default search_path the
// statement fails if there is one in a schema that the role does not see.
func (f *Fence) Schema() string { return f.sql.schema }

// Guard raises the resource's token, or gives [ErrStale] if that is already higher.
// It keeps other holders' transactions out until tx ends.
//
// It must be tx's first statement, and all that the work reads must be read in tx.
// A check made only at the write lets a late holder's write land between the next
// holder's read and its write.
//
// If it had to wait for another holder's transaction, and tx's isolation level is above read
// committed, the database may end tx. Guard then gives [ErrConflict], and you should begin a new
// transaction.
//
// A resource is 1 to 512 bytes, and is usually the lock's name. All its tokens must
// come from exclusive leases on one lock, in one store or in those that it has been moved through.
func (f *Fence) Guard(ctx context.Context, tx *sql.Tx, resource string, token int64) error {
	if resource == "" || len(resource) > maxResource {
		return fmt.Errorf("fence: %w: a resource must be 1 to %d bytes, not %d", backend.ErrInvalid, maxResource, len(resource))
	}
	if token < 1 {
		return fmt.Errorf("fence %.80q: %w: %d is not from a store", resource, ErrStale, token)
	}
	highest, err := f.raise(ctx, tx, []byte(resource), token)
	switch {
	case lostRace(err):
		return fmt.Errorf("fence %.80q: %w: %w", resource, ErrConflict, err)
	case err != nil:
		return fmt.Errorf("fence %.80q: %w", resource, err)
	case farBelow(token, highest):
		return fmt.Errorf("fence %.80q: %w: %d is far below %d; if the lock's store was changed or restored, its URL needs a token_base",
			resource, ErrStale, token, highest)
	case highest > token:
		return fmt.Errorf("fence %.80q: %w: %d is below %d", resource, ErrStale, token, highest)
	}
	return nil
}

// farBelow says whether a token is too low to be that of a holder who was only paused: it is a
// small part of a large one, or behind by a year of a store that numbers its grants by the clock.
func farBelow(token, highest int64) bool {
	return highest-token >= 1<<53 || highest >= 1<<20 && token < highest/16
}

func (f *Fence) raise(ctx context.Context, tx *sql.Tx, resource []byte, token int64) (highest int64, err error) {
	if f.sql.read == "" {
		err = tx.QueryRowContext(ctx, f.sql.raise, resource, token).Scan(&highest)
	} else if _, err = tx.ExecContext(ctx, f.sql.raise, resource, token); err == nil {
		err = tx.QueryRowContext(ctx, f.sql.read, resource).Scan(&highest)
	}
	return highest, err
}

// Do runs fn in a transaction that starts with [Fence.Guard], and commits it if fn
// returns nil. It begins again if the guard gives [ErrConflict], and runs fn at most once.
func (f *Fence) Do(ctx context.Context, resource string, token int64, fn func(*sql.Tx) error) error {
	for conflicts := 1; ; conflicts++ {
		var refusal error
		err := f.transact(ctx, func(tx *sql.Tx) error {
			if refusal = f.Guard(ctx, tx, resource, token); refusal != nil {
				return refusal
			}
			return fn(tx)
		})
		if !errors.Is(refusal, ErrConflict) {
			return err
		}
		// Each conflict means that another transaction went ahead, so this is no more than waiting.
		pace.Sleep(ctx, pace.Backoff(conflicts), nil)
	}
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
