package mysql

import (
	"database/sql"
	"time"
)

const (
	// maxIdle is how many idle connections a client keeps, since a server has few to give.
	maxIdle = 4
	// burstTime is how long it keeps more than that, after it last needed them.
	burstTime = time.Second
)

// An idleLimit raises the limit on a *sql.DB's idle connections while it is busy. The number of
// requests in flight rises and falls all the time. With a low limit, each fall would close
// connections that the next rise has to open again.
type idleLimit struct {
	db    *sql.DB
	lower *time.Timer
}

func newIdleLimit(db *sql.DB) *idleLimit {
	db.SetMaxIdleConns(maxIdle)
	return &idleLimit{db, time.AfterFunc(burstTime, func() { db.SetMaxIdleConns(maxIdle) })}
}

// noteUse is called when a request has taken a connection.
func (l *idleLimit) noteUse() {
	if l.db.Stats().InUse > maxIdle {
		l.db.SetMaxIdleConns(maxRequests)
		l.lower.Reset(burstTime)
	}
}
