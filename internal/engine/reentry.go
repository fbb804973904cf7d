package engine

import (
	"time"

	"github.com/anylock/anylock/backend"
)

// A gate makes the re-entries directly under one lease take turns: one exclusive re-entry at a
// time, or any number of shared ones, in order of arrival.
type gate struct {
	inside    int // re-entries that are not unlocked, or have such re-entries under them
	exclusive bool
	waiting   list[Call]
}

func (g *gate) admits(limit int) bool { return g.inside == 0 || limit != 1 && !g.exclusive }

// reenter deals with a call under a lease on the same name. It returns false if the call re-enters
// none of them, and so has to queue.
func (e *Engine) reenter(now time.Time, k *Call) bool {
	permit := k.Limit > 1 && k.Limit < backend.Unlimited
	for ; len(k.Under) > 0; k.Under = k.Under[1:] {
		l := k.Under[0]
		e.checkHold(now, l.hold)
		switch {
		case l.unlocked, l.hold.claim.surrendered:
			continue
		case l.hold.lost != nil:
			e.finish(k, l.hold.lost)
		case k.Cancelled != nil:
			e.finish(k, k.Cancelled)
		case k.Limit == 1 && l.limit > 1:
			e.finish(k, errUpgrade)
		case permit && l.hold.claim.Limit == 1:
			e.finish(k, ErrDeadlock)
		case permit:
			continue
		default:
			e.approachGate(now, k, l)
		}
		return true
	}
	return false
}

func (e *Engine) approachGate(now time.Time, k *Call, l *Lease) {
	if l.gate == nil {
		l.gate = &gate{}
	}
	switch g := l.gate; {
	case g.waiting.empty() && g.admits(k.Limit):
		e.enter(now, k, l)
	case k.Overdue(now):
		e.finish(k, ErrLocked)
	default:
		g.waiting.push(&k.inLine, k)
		e.waitUntil(k, callReentering, k.GiveUp)
	}
}

func (e *Engine) enter(now time.Time, k *Call, l *Lease) {
	l.gate.inside++
	l.gate.exclusive, k.Lease.parent = k.Limit == 1, l
	e.addLease(now, l.hold, k)
}

// openGate admits the calls whose turn has come under a lease.
func (e *Engine) openGate(now time.Time, l *Lease) {
	e.checkHold(now, l.hold) // A loss empties the gate.
	for k := l.gate.waiting.first(); k != nil && l.gate.admits(k.Limit); k = l.gate.waiting.first() {
		e.enter(now, k, l)
	}
}

// leaveGate ends a call that waits at a gate. It may have been all that held up those behind it.
func (e *Engine) leaveGate(now time.Time, k *Call, err error) {
	e.finish(k, err)
	e.openGate(now, k.Under[0])
}

// emptyGate starts anew the calls that wait under a lease which has ended.
func (e *Engine) emptyGate(now time.Time, l *Lease) {
	for l.gate != nil && !l.gate.waiting.empty() {
		k := l.gate.waiting.first()
		k.inLine.unlink()
		e.waitUntil(k, callNew, time.Time{})
		e.start(now, k)
	}
}

// leaveParents gives up an unlocked lease's turn under its parent, once the re-entries under the
// lease itself have left too.
func (e *Engine) leaveParents(now time.Time, l *Lease) {
	for ; l.unlocked && (l.gate == nil || l.gate.inside == 0) && l.parent != nil; l = l.parent {
		l.parent.gate.inside--
		e.openGate(now, l.parent)
	}
}
