package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/anylock/anylock/internal/pace"
)

// A session is one connection, for the length of one request.
type session struct {
	conn   *sql.Conn
	server *server // nil until the server has been probed
	// altered is set while the connection has settings that its owner did not choose.
	altered bool
}

// A request is some statements. It must be safe to run again after an error.
type request func(*session) error

// run repeats a request that the server rolled back, had no table for, or has changed under.
func (s *session) run(ctx context.Context, r request) error {
	created := false
	for failures := 0; ; failures++ {
		var err error
		if s.server == nil {
			err = s.probe(ctx)
		}
		if err == nil {
			err = r(s)
		}
		if is(err, noTable) && !created {
			if err = s.createTables(ctx); err == nil {
				created, s.server = true, nil
				continue
			}
		}
		switch {
		case is(err, writeRefused):
			return fmt.Errorf("%w: %w", errReadOnly, err)
		case guardFailed(err) && failures < 3:
			s.server = nil
		case !is(err, rolledBack) || is(err, lockWait) || ctx.Err() != nil:
			return err
		case failures > 1:
			pace.Sleep(ctx, pace.Backoff(failures/2), nil)
		}
	}
}

// with runs do under other values of session variables, and then restores them.
func (s *session) with(ctx context.Context, variables map[string]string, do func() error) error {
	var set, restore []string
	for name, value := range variables {
		set = append(set, fmt.Sprintf("@anylock_%s = @@%[1]s, %[1]s = %s", name, value))
		restore = append(restore, fmt.Sprintf("%s = @anylock_%[1]s", name))
	}
	altered := s.altered
	s.altered = true
	if _, err := s.exec(ctx, "SET "+strings.Join(set, ", ")); err != nil {
		return err
	}
	err := do()
	if _, failure := s.exec(ctx, "SET "+strings.Join(restore, ", ")); failure == nil {
		s.altered = altered
	}
	return err
}

// checkGuard runs the guard by itself. A statement that finds no row may never have
// reached its own, and its answer could be that of a replica.
func (s *session) checkGuard(ctx context.Context) error {
	_, err := s.exec(ctx, "SELECT "+s.server.readGuard+allRows)
	return err
}

// beforeWrite checks the guard if a write cannot carry it.
func (s *session) beforeWrite(ctx context.Context) error {
	if s.server.logsStatements {
		return s.checkGuard(ctx)
	}
	return nil
}

// write adds the guard to a statement that ends in a WHERE clause, and returns the number
// of rows that it changed.
func (s *session) write(ctx context.Context, statement string) (int64, error) {
	if err := s.beforeWrite(ctx); err != nil {
		return 0, err
	}
	changed, err := s.exec(ctx, statement+" AND "+s.server.writeGuard)
	if err == nil && changed == 0 {
		err = s.checkGuard(ctx)
	}
	return changed, err
}

// guarded completes a SELECT that ends in a WHERE clause.
func (s *session) guarded(query string) string {
	return query + " AND " + s.server.readGuard + allRows + s.server.readCommitted
}

// read runs statements among which is one guarded SELECT.
func (s *session) read(ctx context.Context, statements string, row func(*sql.Rows) error) error {
	count, err := s.query(ctx, statements, row)
	if err == nil && count == 0 {
		err = s.checkGuard(ctx)
	}
	return err
}

func (s *session) exec(ctx context.Context, statement string) (changed int64, err error) {
	result, err := s.conn.ExecContext(ctx, statement)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (s *session) query(ctx context.Context, statements string, row func(*sql.Rows) error) (count int, err error) {
	rows, err := s.conn.QueryContext(ctx, statements)
	if err != nil {
		return 0, err
	}
	defer func() { _ = rows.Close() }()
	for more := true; more; more = rows.NextResultSet() { // a later statement can still fail
		for ; rows.Next(); count++ {
			if err := row(rows); err != nil {
				return count, err
			}
		}
	}
	return count, rows.Err()
}

// collect returns a reader of rows that appends their one column to values.
func collect(values *[]string) func(*sql.Rows) error {
	return func(rows *sql.Rows) error {
		var value string
		err := rows.Scan(&value)
		*values = append(*values, value)
		return err
	}
}
