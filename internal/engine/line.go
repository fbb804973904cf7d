package engine

import (
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
)

// A line has the client's claims that wait their turn on one name, in the store's order. Grants go
// in that order, so only the first few claims watch or poll. The rest are parked, and cost the store
// nothing but their renewal. Shared claims are granted together, so they are in no line.
type line struct {
	alert, parked list[claim]
	alerts        int // the length of alert
}

// A waiter is what a claim needs only while it waits.
type waiter struct {
	poller *pace.Poller // nil until the claim first polls
	order  int64        // as in backend.Standing
	inLine node[claim]
}

// contends says whether a claim is one that a later claim must take its turn after.
func (cl *claim) contends() bool { return cl.state <= claimWaiting && cl.Limit < backend.Unlimited }

func (cl *claim) isParked() bool {
	return cl.waiter != nil && cl.lock.line != nil && cl.waiter.inLine.list == &cl.lock.line.parked
}

func (cl *claim) isBehind(other *claim) bool {
	a, b := cl.waiter.order, other.waiter.order
	return a > b || a == b && cl.ID > other.ID
}

// parksBehind returns how many of the client's claims must be ahead of one with this limit for it
// to be parked.
func (e *Engine) parksBehind(limit int) int64 { return int64(limit) + int64(e.config.Lookahead) }

// beginWait takes the store's first word that a claim waits.
func (e *Engine) beginWait(cl *claim, order int64) {
	cl.waiter = &waiter{order: order}
	if order == 0 || !cl.contends() {
		return
	}
	if cl.lock.line == nil {
		cl.lock.line = &line{}
	}
	l := cl.lock.line
	far := int64(l.alerts) >= e.parksBehind(cl.Limit) && cl.isBehind(l.alert.last())
	if far || !l.parked.empty() && cl.isBehind(l.parked.first()) {
		l.parked.insert(&cl.waiter.inLine, cl, (*claim).isBehind)
	} else {
		l.addAlert(cl)
	}
}

func (l *line) addAlert(cl *claim) {
	l.alert.insert(&cl.waiter.inLine, cl, (*claim).isBehind)
	l.alerts++
}

// endWait takes a claim out of its line, if it is in one, and wakes those whose turn is near. It
// wakes several at a time, so that their Checks share a request.
func (e *Engine) endWait(now time.Time, cl *claim) {
	w, l := cl.waiter, cl.lock.line
	if cl.waiter = nil; w == nil || w.inLine.list == nil {
		return
	}
	if w.inLine.list == &l.alert {
		l.alerts--
	}
	w.inLine.unlink()
	for spare := int64(0); !l.parked.empty(); spare = 2 * int64(e.config.Lookahead) {
		next := l.parked.first()
		if int64(l.alerts) >= e.parksBehind(next.Limit)+spare {
			break
		}
		next.waiter.inLine.unlink()
		if l.addAlert(next); next.call.state == callParked {
			e.attempt(now, next.call)
		}
	}
	if l.alerts == 0 {
		cl.lock.line = nil
	}
}
