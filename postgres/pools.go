package postgres

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anylock/anylock/internal/dial"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/quota"
)

const (
	// maxOwn is the size of the pool of a client from a URL.
	maxOwn = 10
	// reserved is how many of the client's own connections each priority keeps from the lower ones.
	reserved = 2
	// maxBeside is the size of the pool that a client keeps beside the user's.
	maxBeside = 4
	// redialPause is the least time between tries at a server that refuses connections. The client
	// paces each kind of request by itself, which together allows hundreds of tries a second.
	redialPause = 25 * time.Millisecond
)

// A priority says how much is lost if a request must wait for a connection.
type priority int

const (
	ordinary  priority = iota
	finishing          // a holder's release or write, which others may be waiting for
	renewal
)

// pools lends a client's connections, such that a request never waits behind those of a lower priority.
type pools struct {
	own     *pgxpool.Pool
	users   *pgxpool.Pool          // nil unless the user gave one
	quota   *quota.Quota[priority] // of own
	sockets *dial.Group            // of own
	timeout time.Duration
	refusal atomic.Pointer[refusal] // nil if the last try to connect succeeded
}

// A refusal is a failure to connect.
type refusal struct {
	err     error
	nextTry time.Time
}

// newPools takes over config. It connects only when a connection is needed.
func newPools(config *pgxpool.Config, users *pgxpool.Pool, timeout time.Duration) (*pools, error) {
	config.MinConns, config.MinIdleConns, config.MaxConns = 0, 0, maxOwn
	// A server has few connections to give, so those that a burst opened are soon closed.
	config.MaxConnIdleTime, config.HealthCheckPeriod = 30*time.Second, 10*time.Second
	if users != nil {
		config.MaxConns = maxBeside
	}
	// A request that finds its connection closed is repeated, so a ping would only cost time.
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	config.ConnConfig.ConnectTimeout = min(cmp.Or(config.ConnConfig.ConnectTimeout, timeout), timeout)
	config.ConnConfig.OnNotification = nil // a user's handler would take the listener's messages
	// pgx spends up to 15 s saying goodbye to a server that is silent.
	sockets := dial.New(config.ConnConfig.DialFunc)
	config.ConnConfig.DialFunc = sockets.Dial
	usersHook, hosts := config.BeforeConnect, &hostPicker{timeout: timeout}
	config.BeforeConnect = func(ctx context.Context, c *pgx.ConnConfig) (err error) {
		if usersHook != nil {
			err = usersHook(ctx, c)
		}
		hosts.arrange(&c.Config)
		refuseCancelRequests(&c.Config)
		return err
	}
	own, err := pgxpool.NewWithConfig(context.Background(), config)
	// Ordinary requests use own only if there is no pool of the user's, so their limit is fixed.
	limits := quota.New[priority](maxOwn-2*reserved, int(config.MaxConns)-reserved)
	return &pools{own: own, users: users, quota: limits, sockets: sockets, timeout: timeout}, err
}

// refuseCancelRequests keeps pgx from dialling again for one connection once that is established,
// which it does to cancel a statement that was given up. statement_timeout ends such a statement
// anyway, and PgBouncer 1.18 exits if the connection of a cancel request is closed early.
func refuseCancelRequests(config *pgconn.Config) {
	var established atomic.Bool
	dial, afterConnect := config.DialFunc, config.AfterConnect
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if established.Load() {
			return nil, errors.ErrUnsupported
		}
		return dial(ctx, network, addr)
	}
	config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		established.Store(true)
		if afterConnect == nil {
			return nil
		}
		return afterConnect(ctx, conn)
	}
}

// open returns the number of connections.
func (p *pools) open() (n int32) {
	for _, pool := range []*pgxpool.Pool{p.own, p.users} {
		if pool != nil {
			stat := pool.Stat()
			n += stat.IdleConns() + stat.AcquiredConns()
		}
	}
	return n
}

// suitsUsersPool says whether a request should go to the user's pool. The program's
// transactions may keep its connections for any length of time, and a renewal cannot wait.
func (p *pools) suitsUsersPool(urgency priority) bool {
	switch {
	case p.users == nil:
		return false
	case urgency == finishing:
		return hasRoom(p.users)
	case urgency == renewal: // the role or a pooler may have no session to spare for the client's own connections
		return p.users.Stat().IdleConns() > 0 || !hasRoom(p.own) && hasRoom(p.users)
	}
	return true
}

func (p *pools) borrow(ctx context.Context, urgency priority) (*loan, error) {
	if err := p.awaitTurnToConnect(ctx); err != nil {
		return nil, err
	}
	if p.suitsUsersPool(urgency) {
		return p.borrowFrom(ctx, p.users, func() {})
	}
	if err := p.quota.Enter(ctx, urgency); err != nil {
		return nil, err
	}
	lent, err := p.borrowFrom(ctx, p.own, func() { p.quota.Leave(urgency) })
	if err != nil && p.users != nil && ctx.Err() == nil { // the server may allow no more connections
		return p.borrowFrom(ctx, p.users, func() {})
	}
	return lent, err
}

// awaitTurnToConnect lets one request in each redialPause try a server that has refused, and
// gives the others its error while that is fresh. The server starts a process for each try.
func (p *pools) awaitTurnToConnect(ctx context.Context) error {
	last := p.refusal.Load()
	if last == nil || time.Since(last.nextTry) > 4*redialPause || p.open() > 0 {
		return nil
	}
	pace.Sleep(ctx, time.Until(last.nextTry), nil)
	if p.refusal.CompareAndSwap(last, &refusal{last.err, time.Now().Add(redialPause)}) || p.refusal.Load() == nil {
		return nil
	}
	return last.err
}

func hasRoom(pool *pgxpool.Pool) bool {
	stat := pool.Stat()
	return stat.AcquiredConns()+stat.ConstructingConns() < stat.MaxConns()
}

func (p *pools) borrowFrom(ctx context.Context, pool *pgxpool.Pool, done func()) (*loan, error) {
	pooled, err := pool.Acquire(ctx)
	if err != nil {
		if done(); ctx.Err() == nil {
			p.refusal.Store(&refusal{err, time.Now().Add(redialPause)})
		}
		return nil, err
	}
	p.refusal.Store(nil)
	return &loan{p, pool, pooled, time.Now(), done}, nil
}

func (p *pools) close(ctx context.Context) {
	defer context.AfterFunc(ctx, p.sockets.Close)()
	defer p.sockets.Close()
	p.own.Close()
}

// A loan is a connection that one request has to itself.
type loan struct {
	pools  *pools
	from   *pgxpool.Pool
	pooled *pgxpool.Conn
	since  time.Time
	done   func()
}

func (l *loan) Conn() *pgx.Conn { return l.pooled.Conn() }

// giveBack ends the loan. With discard it closes the connection.
func (l *loan) giveBack(ctx context.Context, discard bool) {
	defer l.done()
	broken := l.Conn().IsClosed()
	if !broken && !discard {
		l.pooled.Release()
		return
	}
	// A route or a host that has died silently has taken the idle connections with it, and
	// each would cost another request its whole timeout.
	if broken && l.from == l.pools.own && dial.Hung(ctx, l.since, l.pools.timeout) {
		l.from.Reset()
	}
	_ = l.Conn().Close(ctx)
	select {
	case <-l.Conn().PgConn().CleanupDone():
		l.pooled.Release() // the pool drops a closed connection
	default:
		// The pool would keep its place taken until pgx had said goodbye.
		l.pooled.Hijack()
	}
}
