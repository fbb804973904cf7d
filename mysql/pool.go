package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/quota"
)

// A priority says how much is lost if a request must wait for others.
type priority int

const (
	acquiring priority = iota // All acquires can be stuck behind one counter.
	ordinary
	finishing // a holder's release or write, which others may be waiting for
	renewal
)

// maxRequests is the most requests that one client has in the server. Each priority leaves
// reserved of those to the next.
const maxRequests, reserved = 32, 8

// A server goes on waiting for a row lock after its client has hung up, by default for 50 s.
// shortWaits end that after a second, which the server notices within lingerTime.
var shortWaits = map[string]string{"innodb_lock_wait_timeout": "1", "lock_wait_timeout": "1"}

const lingerTime = 2 * time.Second

// cautionTime is how long after a sign of blocking the user's connections get shortWaits.
// They do not always, because that takes two more round trips.
const cautionTime = time.Minute

// failingPace is the least time between requests while they fail at once. Each of them
// may open a connection, and a server that is coming back must not be flooded. The client
// paces each kind of request by itself, which together allows hundreds a second.
const failingPace = 20 * time.Millisecond

// A pool runs one client's requests on the connections of a *sql.DB.
type pool struct {
	db      *sql.DB
	reserve *reserve        // nil if the client has db to itself
	idle    *idleLimit      // nil if db is the user's
	open    context.Context // ends at close
	hangUp  context.CancelFunc

	quota *quota.Quota[priority]

	server  atomic.Pointer[server]    // as it was last found
	blocked atomic.Pointer[time.Time] // when a request last seemed to be stuck
	failing atomic.Bool               // the last request failed before its deadline
	turn    *semaphore.Weighted       // taken by each request in turn while failing
}

func newPool(db *sql.DB, owned bool) *pool {
	p := &pool{db: db, turn: semaphore.NewWeighted(1)}
	p.open, p.hangUp = context.WithCancel(context.Background())
	p.quota = quota.New[priority](maxRequests-3*reserved, maxRequests-2*reserved, maxRequests-reserved, maxRequests)
	if owned {
		p.idle = newIdleLimit(db)
	} else {
		p.reserve = joinReserve(db)
	}
	return p
}

// owned says whether anylock made the connections, which then have shortWaits and take
// several statements at once.
func (p *pool) owned() bool { return p.reserve == nil }

func (p *pool) close() error {
	if p.hangUp(); p.owned() {
		p.idle.lower.Stop()
		return p.db.Close()
	}
	p.reserve.leave(p)
	return nil
}

// do runs a request. After a switchover every open connection may lead to the old
// primary, so it discards those one by one, until it has tried a new one.
func (p *pool) do(ctx context.Context, urgency priority, r request) error {
	old := p.db.Stats().Idle + p.reserve.size()
	for waits := 0; ; {
		err := p.attempt(ctx, urgency, r)
		switch {
		case err == nil:
			p.failing.Store(false)
			return nil
		case is(err, lockWait):
			waits++
			pace.Sleep(ctx, pace.Backoff(waits), nil)
		case ctx.Err() != nil && waits > 0:
			return fmt.Errorf("another transaction has locked anylock's rows or tables: %w", err)
		case old > 0 && errors.Is(err, errReadOnly):
			old--
		case old >= 0 && errors.Is(err, driver.ErrBadConn): // one more try, whose probe finds the reason
			old--
		default:
			p.failing.Store(ctx.Err() == nil)
			return err
		}
	}
}

func (p *pool) attempt(ctx context.Context, urgency priority, r request) error {
	if err := p.quota.Enter(ctx, urgency); err != nil {
		return err
	}
	leave := func() { p.quota.Leave(urgency) }
	if urgency != renewal { // Renewals are few, and cannot wait.
		p.slowDown(ctx)
	}
	s, err := p.borrow(ctx, urgency)
	if err != nil {
		leave()
		return err
	}
	err = p.run(ctx, s, r)
	p.giveBack(s, urgency, err)
	if err != nil && timedOut(ctx) { // The server may still be at work on it.
		time.AfterFunc(lingerTime, leave)
	} else {
		leave()
	}
	return err
}

// timedOut tells a request that was stuck from one whose caller has left.
func timedOut(ctx context.Context) bool { return errors.Is(ctx.Err(), context.DeadlineExceeded) }

// outliveCaller returns a context that only its deadline or the pool's closing ends, on the
// user's pool. Cancelling a statement closes its connection, which may be the kept one.
func (p *pool) outliveCaller(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok && !p.owned() {
		return context.WithDeadline(p.open, deadline)
	}
	return ctx, func() {}
}

// run gives a request what earlier ones have learnt about the server, and records what it learns.
func (p *pool) run(ctx context.Context, s *session, r request) (err error) {
	known, blocked := p.server.Load(), p.blocked.Load()
	s.server = known
	cautious := !p.owned() && blocked != nil && time.Since(*blocked) < cautionTime
	if cautious {
		err = s.with(ctx, shortWaits, func() error { return s.run(ctx, r) })
	} else {
		err = s.run(ctx, r)
	}
	// A cautious request that times out may have done so only for its extra round trips.
	if is(err, lockWait) || err != nil && timedOut(ctx) && !cautious {
		p.blocked.Store(new(time.Now()))
	}
	switch {
	case errors.Is(err, driver.ErrBadConn): // rejectReadOnly hides its reason, which a probe finds
		p.server.Store(nil)
	case s.server != nil && s.server != known:
		p.server.Store(s.server)
	}
	return err
}

func (p *pool) slowDown(ctx context.Context) {
	if !p.failing.Load() || p.turn.Acquire(ctx, 1) != nil {
		return
	}
	defer p.turn.Release(1)
	if p.failing.Load() {
		pace.Sleep(ctx, failingPace, nil)
	}
}

func (p *pool) borrow(ctx context.Context, urgency priority) (*session, error) {
	if p.owned() {
		conn, err := p.db.Conn(ctx)
		p.idle.noteUse()
		return &session{conn: conn}, err
	}
	if err := p.reserve.quota.Enter(ctx, urgency); err != nil {
		return nil, err
	}
	conn, err := p.reserve.get(ctx)
	if err != nil {
		p.reserve.quota.Leave(urgency)
	}
	return &session{conn: conn}, err
}

// giveBack gives up the connection of a request that ended with err.
func (p *pool) giveBack(s *session, urgency priority, err error) {
	if !p.owned() {
		defer p.reserve.quota.Leave(urgency)
	}
	switch {
	case s.altered || errors.Is(err, errReadOnly):
		_ = s.conn.Raw(func(any) error { return driver.ErrBadConn }) // this makes the *sql.DB discard it
	case err != nil && !fromServer(err) || !p.reserve.keep(s.conn):
		_ = s.conn.Close()
	}
}
