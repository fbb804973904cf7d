package postgres

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/anylock/anylock/internal/pace"
)

const (
	// maxRetries bounds the repeats of a request that met a passing obstacle.
	maxRetries = 5
	// readOnlyPause is how long read-only connections are not replaced, after a new one has
	// turned out to be read-only too.
	readOnlyPause = 250 * time.Millisecond
)

// A request is statements that make one transaction, and take one round trip.
type request struct {
	statements []statement
	priority   priority
	// mayBeStale accepts a read-only server's answer, if a new connection leads to one too.
	// Such a server may miss renewals and results, so it must decide nothing.
	mayBeStale bool
	// interrupted is set by run if a connection broke, so that the request may have run twice.
	interrupted error
}

func newRequest(p priority, statements ...statement) *request {
	return &request{statements: statements, priority: p}
}

func staleRead(statements ...statement) *request {
	return &request{statements: statements, mayBeStale: true}
}

// run returns the rows of a request's last statement. Every request is safe to repeat.
func run[T any](ctx context.Context, c *conn, r *request, row pgx.RowToFunc[T]) ([]T, error) {
	// After a restart or a switchover, each connection that is open now may be of no use.
	suspects := c.pools.open()
	for retries := 0; ; {
		lent, err := c.pools.borrow(ctx, r.priority)
		if code(err) == tooManyConnections && c.pools.open() > 0 && retries < maxRetries {
			retries++
			pace.Sleep(ctx, pace.Backoff(retries), nil) // one of those that are open will soon be free
			continue
		} else if err != nil {
			return nil, err
		}
		rows, readOnly, err := attempt(ctx, c, lent.Conn(), r, row)
		broken := lent.Conn().IsClosed()
		replace := readOnly && time.Since(*c.foundReadOnly.Load()) > readOnlyPause
		if replace && suspects == 0 {
			c.foundReadOnly.Store(new(time.Now()))
			replace = false
		}
		lent.giveBack(ctx, replace)

		switch {
		case (broken || replace) && suspects > 0 && ctx.Err() == nil && !pgconn.Timeout(err):
			if suspects--; broken {
				r.interrupted = err
			}
		case readOnly && !r.mayBeStale:
			return nil, cmp.Or(err, errReadOnly)
		case code(err) == undefinedTable && retries == 0:
			retries++
			if err := c.createTables(ctx); err != nil {
				return nil, err
			}
		case code(err) == deadlockDetected && retries < maxRetries:
			retries++
		default:
			return rows, err
		}
	}
}

// attempt holds a request back from a server that is still read-only, which would write
// the whole of it to its log at each refusal.
func attempt[T any](ctx context.Context, c *conn, server *pgx.Conn, r *request, row pgx.RowToFunc[T]) (rows []T, readOnly bool, err error) {
	announced := server.PgConn().ParameterStatus
	if !r.mayBeStale && (announced("in_hot_standby") == "on" || announced("default_transaction_read_only") == "on") {
		if _, readOnly, err := exchange(ctx, c, server, nil, row); readOnly || err != nil {
			return nil, readOnly, err
		}
	}
	return exchange(ctx, c, server, r.statements, row)
}

// exchange sends statements as one simple query, which the server reads whole before it
// runs any. The extended protocol runs each as it arrives, so a client that was cut off
// half-way would leave a counter locked. Nothing is prepared or outlasts the transaction,
// so a transaction pooler does no harm.
func exchange[T any](ctx context.Context, c *conn, server *pgx.Conn, statements []statement, row pgx.RowToFunc[T]) (rows []T, readOnly bool, err error) {
	var query []byte
	for _, s := range append([]statement{with(begin, c.timeout.Milliseconds())}, statements...) {
		if query, err = s.appendTo(query, server.TypeMap(), c.namespace); err != nil {
			return nil, false, err
		}
	}
	const settings = 1 // the result of begin's second statement
	results := server.PgConn().Exec(ctx, string(query))
	for i := 0; results.NextResult(); i++ {
		switch result := results.ResultReader(); i {
		case settings:
			readOnly = result.NextRow() && string(result.Values()[0]) == "on"
		case settings + len(statements):
			rows, err = pgx.CollectRows(pgx.RowsFromResultReader(server.TypeMap(), result), row)
		}
		_, _ = results.ResultReader().Close() // results keeps the error
	}
	if failure := results.Close(); failure != nil {
		return nil, readOnly, failure
	}
	return rows, readOnly, err
}
