package mysql

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
)

// now is the server's time when a statement began, whatever its time zone.
const now = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"

// literal writes bytes as a hexadecimal literal, which no character set or SQL mode
// can read as anything else. Placeholders would cost two more round trips.
func literal[T string | []byte](text T) string { return "x'" + hex.EncodeToString([]byte(text)) + "'" }

func list[T any](items []T, separator string, each func(*T) string) string {
	texts := make([]string, len(items))
	for i := range items {
		texts[i] = each(&items[i])
	}
	return strings.Join(texts, separator)
}

// rowsOf is the condition that picks claims by their primary key.
func (c *conn) rowsOf(claims ...backend.Claim) string {
	return "namespace = " + c.namespace + " AND (" + list(claims, " OR ", func(cl *backend.Claim) string {
		return "resource = " + literal(cl.Name) + " AND claim = " + literal(cl.ID)
	}) + ")"
}

const (
	errNoTable   = 1146
	errDeadlock  = 1213
	errLockWait  = 1205
	errRowChange = 1020 // MariaDB's snapshot isolation
)

func is(err error, numbers ...uint16) bool {
	var e *mysql.MySQLError
	return errors.As(err, &e) && slices.Contains(numbers, e.Number)
}

func (*conn) Classify(err error) error {
	switch {
	case is(err, 1044, 1045, 1130, 1142, 1143, 1227, 1698, 1820, 1862, 3118, 3159, 4151):
		return backend.ErrDenied
	case is(err, 1046, 1049, 1054, 1064, 1690), errors.Is(err, mysql.ErrNoTLS):
		return backend.ErrInvalid // no such database, another schema, or a counter that is full
	}
	return backend.ErrUnavailable
}

// retry repeats a statement that the server has rolled back or had no table for.
func (c *conn) retry(ctx context.Context, statement func() error) error {
	for failures := 0; ; failures++ {
		switch err := statement(); {
		case is(err, errNoTable) && failures == 0:
			if err := c.createTables(ctx); err != nil {
				return err
			}
		case !is(err, errDeadlock, errLockWait, errRowChange) || ctx.Err() != nil:
			return err
		case failures > 1:
			pace.Sleep(ctx, pace.Backoff(failures/2), nil)
		}
	}
}

func (c *conn) createTables(ctx context.Context) error {
	for statement := range strings.SplitSeq(strings.TrimSpace(schema), ";\n") {
		if _, err := c.db.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("making the tables, which \"anylock schema\" prints: %w", err)
		}
	}
	return nil
}

// exec returns the number of rows that a statement changed.
func (c *conn) exec(ctx context.Context, statement string) (changed int64, err error) {
	err = c.retry(ctx, func() error {
		result, err := c.db.ExecContext(ctx, statement)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

func (c *conn) query(ctx context.Context, statement string, row func(*sql.Rows) error) error {
	return c.retry(ctx, func() error {
		rows, err := c.db.QueryContext(ctx, statement)
		if err != nil {
			return err
		}
		defer func() { _ = rows.Close() }()
		for rows.Next() {
			if err := row(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	})
}

// column returns the one column of a query's rows.
func (c *conn) column(ctx context.Context, statement string) (values []string, err error) {
	err = c.query(ctx, statement, func(rows *sql.Rows) error {
		values = append(values, "")
		return rows.Scan(&values[len(values)-1])
	})
	return values, err
}
