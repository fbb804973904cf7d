package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/inbox"
)

func code(err error) string {
	var e *pgconn.PgError
	if errors.As(err, &e) {
		return e.Code
	}
	return ""
}

func (*conn) Classify(err error) error {
	switch c := code(err); {
	case strings.HasPrefix(c, "28"), c == "42501":
		return backend.ErrDenied
	case c == "3D000", c == "3F000", c == "42703", c == "22003":
		return backend.ErrInvalid // no such database, another schema, or a counter that is full
	}
	return backend.ErrUnavailable
}

// A statement's args follow the namespace.
type statement struct {
	sql  string
	args []any
}

func with(sql string, args ...any) statement { return statement{sql, args} }

// run sends statements as one transaction in one round trip, and returns the last
// one's rows. Nothing is prepared or set, so a transaction pooler does no harm.
func run[T any](ctx context.Context, c *conn, row pgx.RowToFunc[T], statements ...statement) ([]T, error) {
	for tries := 0; ; tries++ {
		rows, err := runOnce(ctx, c, row, statements)
		switch failure := code(err); {
		case failure == "42P01" && tries == 0:
			// The lock keeps two clients from making the tables at once, which fails.
			if _, err := c.pool.Exec(ctx, "SELECT pg_advisory_xact_lock(7020662571904623360);"+schema, pgx.QueryExecModeSimpleProtocol); err != nil {
				return nil, fmt.Errorf("making the tables, which \"anylock schema postgres\" prints: %w", err)
			}
		case failure == "25006": // the server is no longer the primary
			if c.sockets != nil {
				c.pool.Reset()
			}
			return nil, err
		case failure != "40001" && failure != "40P01":
			return rows, err
		}
	}
}

func runOnce[T any](ctx context.Context, c *conn, row pgx.RowToFunc[T], statements []statement) (rows []T, err error) {
	pooled, err := c.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer pooled.Release()
	// pgx.Batch would prepare its statements, if that is the pool's mode.
	var batch pgconn.Batch
	types := pooled.Conn().TypeMap()
	for _, s := range statements {
		var encoded pgx.ExtendedQueryBuilder
		if err := encoded.Build(types, nil, append([]any{c.namespace}, s.args...)); err != nil {
			return nil, err
		}
		batch.ExecParams(s.sql, encoded.ParamValues, nil, encoded.ParamFormats, nil)
	}
	results := pooled.Conn().PgConn().ExecBatch(ctx, &batch)
	for i := 1; results.NextResult(); i++ {
		if i < len(statements) {
			_, _ = results.ResultReader().Close() // the batch keeps the error
		} else {
			rows, err = pgx.CollectRows(pgx.RowsFromResultReader(types, results.ResultReader()), row)
		}
	}
	if failure := results.Close(); failure != nil {
		return nil, failure
	}
	return rows, err
}

// listen is an inbox.Feed. Behind a transaction pooler LISTEN succeeds and hears
// nothing, so it is live only once it has heard itself.
func (c *conn) listen(ctx context.Context, live func(), deliver func(string)) {
	connecting, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	pooled, err := c.pool.Acquire(connecting)
	if err != nil {
		return
	}
	listener := pooled.Hijack()
	defer func() { _ = listener.PgConn().Conn().Close() }()
	if _, err := listener.Exec(connecting, "LISTEN "+c.channel, pgx.QueryExecModeSimpleProtocol); err != nil {
		return
	}
	if _, err := c.pool.Exec(connecting, "NOTIFY "+c.channel, pgx.QueryExecModeSimpleProtocol); err != nil {
		return
	}
	for err == nil {
		quiet, cancel := context.WithTimeout(ctx, inbox.Quiet)
		var n *pgconn.Notification
		n, err = listener.WaitForNotification(quiet)
		switch cancel(); {
		case n != nil && n.Payload == "":
			live()
		case n != nil:
			deliver(n.Payload)
		case ctx.Err() == nil && pgconn.Timeout(err):
			pinging, cancel := context.WithTimeout(ctx, c.timeout)
			err = listener.Ping(pinging)
			cancel()
		}
	}
}
