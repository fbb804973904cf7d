package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/internal/pace"
)

// The most requests that one client has in the server. Acquires can all be stuck behind
// one counter, so they leave room for the rest, and those leave room for renewals.
const (
	maxRequests    = 32
	maxNonRenewals = 24
	maxAcquires    = 8
)

// A server goes on waiting for a row lock after its client has hung up, by default for 50 s.
// shortWaits end that after a second, which the server notices within lingerTime.
var shortWaits = map[string]string{"innodb_lock_wait_timeout": "1", "lock_wait_timeout": "1"}

const lingerTime = 2 * time.Second

// cautionTime is how long after a sign of blocking the user's connections get shortWaits.
// They do not always, because that takes two more round trips.
const cautionTime = time.Minute

// failingPace is the least time between requests while they fail at once. Each of them
// may open a connection, and a server that is coming back must not be flooded.
const failingPace = 20 * time.Millisecond

// A quota is the semaphores that a request must enter, the narrowest first.
type quota []chan struct{}

func (q quota) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for i, semaphore := range q {
		select {
		case semaphore <- struct{}{}:
		case <-ctx.Done():
			q[:i].leave()
			return ctx.Err()
		}
	}
	return nil
}

func (q quota) leave() {
	for _, semaphore := range q {
		<-semaphore
	}
}

// A pool runs one client's requests on the connections of a *sql.DB.
type pool struct {
	db      *sql.DB
	reserve *reserve        // nil if the client has db to itself
	open    context.Context // ends at close
	hangUp  context.CancelFunc

	acquires, others, renewals quota

	server  atomic.Pointer[server]    // as it was last found
	blocked atomic.Pointer[time.Time] // when a request last seemed to be stuck
	failing atomic.Bool               // the last request failed before its deadline
	turn    quota                     // taken by each request in turn while failing
}

func newPool(db *sql.DB, owned bool) *pool {
	p := &pool{db: db, turn: quota{make(chan struct{}, 1)}}
	p.open, p.hangUp = context.WithCancel(context.Background())
	p.acquires = quota{make(chan struct{}, maxAcquires), make(chan struct{}, maxNonRenewals), make(chan struct{}, maxRequests)}
	p.others, p.renewals = p.acquires[1:], p.acquires[2:]
	if !owned {
		p.reserve = joinReserve(db)
	}
	return p
}

// owned says whether anylock made the connections, which then have shortWaits and take
// several statements at once.
func (p *pool) owned() bool { return p.reserve == nil }

func (p *pool) close() error {
	if p.hangUp(); p.owned() {
		return p.db.Close()
	}
	p.reserve.leave(p)
	return nil
}

// do runs a request. After a switchover every open connection may lead to the old
// primary, so it discards those one by one, until it has tried a new one.
func (p *pool) do(ctx context.Context, q quota, r request) error {
	old := p.db.Stats().Idle + p.reserve.size()
	for waits := 0; ; {
		err := p.attempt(ctx, q, r)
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

func (p *pool) attempt(ctx context.Context, q quota, r request) error {
	if err := q.enter(ctx); err != nil {
		return err
	}
	if len(q) > len(p.renewals) { // renewals are few, and cannot wait
		p.slowDown(ctx)
	}
	conn, err := p.get(ctx)
	if err != nil {
		q.leave()
		return err
	}
	s := &session{conn: conn}
	err = p.run(ctx, s, r)
	p.put(s, err)
	if err != nil && timedOut(ctx) { // the server may still be at work on it
		time.AfterFunc(lingerTime, q.leave)
	} else {
		q.leave()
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
	if !p.failing.Load() || p.turn.enter(ctx) != nil {
		return
	}
	defer p.turn.leave()
	if p.failing.Load() {
		pace.Sleep(ctx, failingPace, nil)
	}
}

func (p *pool) get(ctx context.Context) (*sql.Conn, error) {
	if p.owned() {
		return p.db.Conn(ctx)
	}
	return p.reserve.get(ctx)
}

// put gives up the connection of a request that ended with err.
func (p *pool) put(s *session, err error) {
	switch {
	case s.altered || errors.Is(err, errReadOnly):
		_ = s.conn.Raw(func(any) error { return driver.ErrBadConn }) // this makes the *sql.DB discard it
	case err != nil && !fromServer(err) || !p.reserve.keep(s.conn):
		_ = s.conn.Close()
	}
}
