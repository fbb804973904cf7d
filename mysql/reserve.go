package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"maps"
	"sync"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/quota"
)

// smallestPool leaves the application a connection for a transaction and one for a query beside it.
const smallestPool = 3

// A reserve keeps one connection of the user's *sql.DB while there are claims to renew,
// so that the application cannot take them all. A nil reserve keeps nothing.
type reserve struct {
	db   *sql.DB
	kept chan *sql.Conn
	// quota keeps acquires and reads, which may be stuck, from taking all of a limited pool.
	quota   *quota.Quota[priority]
	clients int // guarded by reservesMu

	mu     sync.Mutex
	claims map[string]*pool // by ID
}

// The clients of one *sql.DB share a reserve, or enough of them would keep all its connections.
var (
	reservesMu sync.Mutex
	reserves   = map[*sql.DB]*reserve{}
)

func joinReserve(db *sql.DB) *reserve {
	reservesMu.Lock()
	defer reservesMu.Unlock()
	if reserves[db] == nil {
		r := &reserve{db: db, kept: make(chan *sql.Conn, 1), quota: quota.New[priority](), claims: map[string]*pool{}}
		if size := db.Stats().MaxOpenConnections; size > 1 {
			r.quota = quota.New[priority](size-1, size-1)
		}
		reserves[db] = r
	}
	reserves[db].clients++
	return reserves[db]
}

func (r *reserve) leave(p *pool) {
	r.change(func() { maps.DeleteFunc(r.claims, func(_ string, owner *pool) bool { return owner == p }) })
	reservesMu.Lock()
	defer reservesMu.Unlock()
	if r.clients--; r.clients == 0 {
		delete(reserves, r.db)
	}
}

func (r *reserve) add(p *pool, claims []backend.Claim) {
	r.change(func() {
		for i := range claims {
			r.claims[claims[i].ID] = p
		}
	})
}

func (r *reserve) remove(claims []backend.Claim) {
	r.change(func() {
		for i := range claims {
			delete(r.claims, claims[i].ID)
		}
	})
}

// change edits the claims, and gives the connection back if none is left.
func (r *reserve) change(edit func()) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if edit(); len(r.claims) > 0 {
		return
	}
	select {
	case conn := <-r.kept:
		_ = conn.Close()
	default:
	}
}

func (r *reserve) size() int {
	if r == nil {
		return 0
	}
	return len(r.kept)
}

// keep takes a connection if one is needed. A pool with no limit always has another, and
// a small one would have too few left for the application.
func (r *reserve) keep(conn *sql.Conn) bool {
	if r == nil || r.db.Stats().MaxOpenConnections < smallestPool {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.claims) == 0 {
		return false
	}
	select {
	case r.kept <- conn:
		return true
	default:
		return false
	}
}

// get returns the kept connection, or else one of the pool's.
func (r *reserve) get(ctx context.Context) (*sql.Conn, error) {
	select {
	case conn := <-r.kept:
		if stillOpen(ctx, conn) {
			return conn, nil
		}
	default:
	}
	if stats := r.db.Stats(); stats.MaxOpenConnections < smallestPool || stats.InUse < stats.MaxOpenConnections {
		return r.db.Conn(ctx)
	}
	return r.firstFree(ctx)
}

// firstFree waits for both the pool and the kept connection, which another request is using.
func (r *reserve) firstFree(ctx context.Context) (*sql.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	returned := make(chan *sql.Conn, 1)
	go func() {
		defer close(returned)
		select {
		case conn := <-r.kept:
			returned <- conn
			cancel()
		case <-ctx.Done():
		}
	}()
	pooled, err := r.db.Conn(ctx)
	cancel()
	kept := <-returned
	if kept == nil {
		return pooled, err
	}
	if pooled != nil {
		_ = pooled.Close()
	}
	return kept, nil
}

// stillOpen makes the check that a *sql.DB makes of an idle connection, and discards one
// that the server has closed.
func stillOpen(ctx context.Context, conn *sql.Conn) bool {
	return conn.Raw(func(raw any) error {
		if resetter, ok := raw.(driver.SessionResetter); ok && resetter.ResetSession(ctx) != nil {
			return driver.ErrBadConn
		}
		return nil
	}) == nil
}
