package integration

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/relay"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

const shortTTL = 2 * time.Second

var short = anylock.WithTTL(shortTTL)

func start(t *testing.T, settings ...string) *servers.Store {
	return servers.Need(t, servers.Postgres, servers.Options{Settings: settings})
}

// An operator has one session on a server.
type operator struct {
	t    *testing.T
	conn *pgx.Conn
}

func operate(t *testing.T, url string) operator {
	conn, err := pgx.Connect(t.Context(), url)
	storetest.Must(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return operator{t, conn}
}

func (o operator) exec(statements string) {
	o.t.Helper()
	_, err := o.conn.Exec(storetest.Within(o.t), statements)
	storetest.Must(o.t, err)
}

func (o operator) count(rows string) (n int) {
	o.t.Helper()
	storetest.Must(o.t, o.conn.QueryRow(o.t.Context(), "SELECT count(*) FROM "+rows, pgx.QueryExecModeExec).Scan(&n))
	return n
}

// await returns when there are so many rows.
func (o operator) await(want int, rows string) {
	o.t.Helper()
	for ctx := storetest.Within(o.t); o.count(rows) != want; time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil {
			o.t.Fatalf("there are %d rows in %s, want %d", o.count(rows), rows, want)
		}
	}
}

const blocked = "pg_locks WHERE NOT granted"

// reconfigure changes a setting of a running server, and returns when it applies.
func reconfigure(ctx context.Context, url, setting, value string) error {
	admin, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer admin.Close(ctx)
	if _, err = admin.Exec(ctx, "ALTER SYSTEM SET "+setting+" = '"+value+"'"); err == nil {
		_, err = admin.Exec(ctx, "SELECT pg_reload_conf()")
	}
	for now := "?"; err == nil && now != value; time.Sleep(10 * time.Millisecond) {
		err = admin.QueryRow(ctx, "SELECT current_setting($1)", setting).Scan(&now)
	}
	return err
}

func relayTo(t *testing.T, n *servers.Node) *relay.Relay {
	return storetest.Relay(t, n.Addr)
}

func newPool(t *testing.T, url string) *pgxpool.Pool {
	pool, err := pgxpool.New(t.Context(), url)
	storetest.Must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// occupy takes all of a pool's connections, as long transactions would.
func occupy(t *testing.T, pool *pgxpool.Pool) (release func()) {
	var taken []*pgxpool.Conn
	release = func() {
		for _, conn := range taken {
			conn.Release()
		}
	}
	t.Cleanup(release)
	for range pool.Config().MaxConns {
		conn, err := pool.Acquire(storetest.Within(t))
		storetest.Must(t, err)
		taken = append(taken, conn)
	}
	return release
}

// inBackground returns a channel for the outcome of a call.
func inBackground(call func() error) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- call() }()
	return outcome
}

// beginLock queues a claim that lasts without renewal.
func beginLock(t *testing.T, c *anylock.Client, name string) <-chan error {
	ctx := storetest.Within(t)
	return inBackground(func() error {
		_, err := c.Lock(ctx, name, anylock.WithTTL(time.Minute))
		return err
	})
}

func staysQueued(t *testing.T, waiter <-chan error, d time.Duration) {
	t.Helper()
	select {
	case err := <-waiter:
		t.Fatalf("Lock returned %v while another client held the lock", err)
	case <-time.After(d):
	}
}

func tryLock(t *testing.T, c *anylock.Client, name string, opts ...anylock.Option) error {
	_, err := c.TryLock(t.Context(), name, opts...)
	return err
}

// explains checks that an error is of a kind, and names its cause.
func explains(t *testing.T, err, kind error, cause string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), cause) {
		t.Fatalf("got the error %v, want %v with %q", err, kind, cause)
	}
}
