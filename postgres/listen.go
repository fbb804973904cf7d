package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/anylock/anylock/internal/inbox"
)

// listen is an inbox.Feed. It is live only once it has heard a message from another
// connection, since a proxy may accept LISTEN and pass nothing on.
func (c *conn) listen(ctx context.Context, live func(), deliver func(string)) {
	listener, pooled := c.subscribe(ctx)
	if pooled {
		<-ctx.Done() // another try would find the same pooler
	}
	if listener == nil {
		return
	}
	defer hangUp(listener)
	for {
		quiet, cancel := context.WithTimeout(ctx, inbox.Quiet)
		n, err := listener.WaitForNotification(quiet)
		switch cancel(); {
		case n != nil && n.Payload == "":
			live()
		case n != nil:
			deliver(n.Payload)
		case ctx.Err() != nil || !pgconn.Timeout(err) || !c.takesWrites(ctx, listener):
			return
		}
	}
}

// subscribe returns a connection that listens, or nil. pooled says that a transaction
// pooler is the reason.
func (c *conn) subscribe(ctx context.Context) (listener *pgx.Conn, pooled bool) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	taken, err := c.pools.own.Acquire(ctx)
	if err != nil {
		return nil, false
	}
	listener = taken.Hijack()
	if pooled, err = c.sharesSession(ctx, listener); err == nil && !pooled {
		if err = listener.PgConn().Exec(ctx, "LISTEN "+c.channel).Close(); err == nil {
			_, err = c.column(ctx, newRequest(finishing, with("NOTIFY "+c.channel)))
		}
	}
	if err != nil || pooled {
		hangUp(listener)
		return nil, pooled
	}
	return listener, false
}

const selectSession = "SELECT pg_backend_pid()"

// sharesSession detects a transaction pooler. There a LISTEN would hear nothing, and would
// stay on a session that other programs go on using.
func (c *conn) sharesSession(ctx context.Context, listener *pgx.Conn) (bool, error) {
	session := func() ([]uint32, error) {
		pids, _, err := exchange(ctx, c, listener, []statement{with(selectSession)}, pgx.RowTo[uint32])
		return pids, err
	}
	first, err := session()
	if err != nil || first[0] == listener.PgConn().PID() { // a pooler makes up the PID that it announces
		return false, err
	}
	// A transaction pooler soon lends the session to another connection, or gives the
	// listener a different one. A session pooler does neither.
	for range 4 {
		other, err := run(ctx, c, newRequest(finishing, with(selectSession)), pgx.RowTo[uint32])
		if err != nil || other[0] == first[0] {
			return err == nil, err
		}
		for range 2 { // an even pace could keep step with a pooler that takes its sessions in turn
			if again, err := session(); err != nil || again[0] != first[0] {
				return err == nil, err
			}
		}
	}
	return false, nil
}

// takesWrites says whether the listener is still connected, and to the primary.
func (c *conn) takesWrites(ctx context.Context, listener *pgx.Conn) bool {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	_, readOnly, err := exchange(ctx, c, listener, nil, pgx.RowTo[string])
	return err == nil && !readOnly
}

// hangUp closes a connection without waiting for a server that may be silent.
func hangUp(server *pgx.Conn) { _ = server.PgConn().Conn().Close() }
