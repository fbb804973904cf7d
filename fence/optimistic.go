package fence

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
)

// ErrConflict says that others changed the row during each attempt of [Fence.Update],
// or while [Fence.Guard] waited for it.
var ErrConflict = errors.New("the row kept changing")

// Versioned describes a table whose rows have an integer that counts their changes.
// Its names are plain identifiers, as the database has them; the table's may have a
// schema before a dot.
type Versioned struct {
	Table string
	// KeyColumn is unique. The default is "id".
	KeyColumn string
	// VersionColumn's default is "version".
	VersionColumn string
	// Attempts is the most times that Update runs its function. The default is 10.
	Attempts int
}

var identifier = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,62}(\.[A-Za-z_][A-Za-z0-9_]{0,62})?$`)

// Update is optimistic locking. It reads a row's version, runs fn in the same
// transaction, and commits only if it can raise the version from what it read.
// Otherwise it rolls back and tries again, so fn must have no effect outside tx, and
// must leave the version alone. It gives sql.ErrNoRows if there is no such row.
// key is whatever database/sql takes as an argument.
func (f *Fence) Update(ctx context.Context, v Versioned, key any, fn func(tx *sql.Tx) error) error {
	names := []string{v.Table, cmp.Or(v.KeyColumn, "id"), cmp.Or(v.VersionColumn, "version")}
	for i, name := range names {
		if !identifier.MatchString(name) {
			return fmt.Errorf("fence: %w: %.80q is not a plain identifier", backend.ErrInvalid, name)
		}
		q := f.sql.quote
		names[i] = q + strings.Replace(name, ".", q+"."+q, 1) + q
	}
	if v.Attempts < 0 {
		return fmt.Errorf("fence: %w: the number of attempts is negative", backend.ErrInvalid)
	}
	table, row, version := names[0], names[1]+" = "+f.sql.first, names[2]
	attempt := func(tx *sql.Tx) error {
		var read int64
		if err := tx.QueryRowContext(ctx, "SELECT "+version+" FROM "+table+" WHERE "+row, key).Scan(&read); err != nil {
			return err
		}
		if err := fn(tx); err != nil {
			return err
		}
		result, err := tx.ExecContext(ctx, fmt.Sprintf("UPDATE %s SET %s = %[2]s + 1 WHERE %s AND %[2]s = %[4]s", table, version, row, f.sql.second), key, read)
		if err != nil {
			return err
		}
		if n, err := result.RowsAffected(); n == 0 {
			return cmp.Or(err, errChanged)
		}
		return nil
	}
	attempts := cmp.Or(v.Attempts, 10)
	for n := 1; ; n++ {
		if err := f.transact(ctx, attempt); !lostRace(err) {
			return err
		}
		if n == attempts {
			return fmt.Errorf("fence: updating %s: %w (attempts: %d)", v.Table, ErrConflict, n)
		}
		pace.Sleep(ctx, pace.Backoff(n), nil)
	}
}

var errChanged = errors.New("the version has changed")

// lostRace knows the databases' own ways of saying so, without importing their drivers.
func lostRace(err error) bool {
	var coded interface{ SQLState() string }
	switch {
	case err == nil:
		return false
	case errors.As(err, &coded):
		return coded.SQLState() == "40001" || coded.SQLState() == "40P01"
	}
	return errors.Is(err, errChanged) || strings.Contains(err.Error(), "Error 1213 (") || strings.Contains(err.Error(), "Error 1020 (")
}
