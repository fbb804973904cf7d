package engine

import (
	"fmt"
	"slices"
	"time"
)

// A phase is how far a client has come in closing. It only moves forward.
type phase uint8

const (
	open      phase = iota
	draining        // Only what held leases need is allowed.
	closing         // Leases have ended, but their claims are renewed for the sake of running work.
	releasing       // Claims are being removed.
)

var errClosedUnder = fmt.Errorf("%w: %w", ErrLost, ErrClosed)

// Drain ends all acquires but re-entries with ErrClosed, and refuses new ones.
func (e *Engine) Drain(now time.Time) {
	e.phase = max(e.phase, draining)
	// Followers go first, or each would take the lead in turn and ask the store.
	e.failCalls(now, callFollowing)
	e.failCalls(now, callClearing, callAsking, callWatching, callParked, callPausing)
}

func (e *Engine) failCalls(now time.Time, states ...callState) {
	for _, k := range slices.Collect(e.calls.all()) {
		if slices.Contains(states, k.state) {
			e.fail(now, k, ErrClosed)
		}
	}
}

// Drained says whether there is nothing left for Drain to wait for.
func (e *Engine) Drained() bool { return e.phase >= closing || e.occupied == 0 && e.running == 0 }

// Close ends all acquires and leases with ErrClosed. ReleaseAll and Stop follow it.
func (e *Engine) Close(now time.Time) {
	e.Drain(now)
	e.interrupted = !e.Drained()
	e.phase = closing
	for _, cl := range slices.Collect(e.claims.all()) {
		if h := cl.hold; h != nil {
			e.checkHold(now, h)
			for _, l := range h.leases {
				e.end(l, ErrClosed)
				e.emptyGate(now, l)
			}
		}
	}
}

// Interrupted says whether Close came while there was something for Drain to wait for.
func (e *Engine) Interrupted() bool { return e.interrupted }

// BeginWork notes that a function starts under a lease, unless the client is closed.
func (e *Engine) BeginWork(l *Lease) bool {
	if e.phase >= closing {
		return false
	}
	l.hold.running++
	e.running++
	return true
}

// EndWork follows each BeginWork that succeeded. It returns an error if the lock was lost while the
// function ran, unless the function had unlocked it.
func (e *Engine) EndWork(now time.Time, l *Lease) error {
	l.hold.running--
	e.running--
	if l.unlocked {
		return nil
	}
	e.checkHold(now, l.hold)
	return l.hold.lost
}

// HasWork says whether a function that began under the lease's hold has yet to return.
func (l *Lease) HasWork() bool { return l.hold.running > 0 }

// Running returns the number of functions between BeginWork and EndWork.
func (e *Engine) Running() int { return e.running }

// Left describes the claims that ReleaseAll left in the store.
type Left struct {
	Names []string
	TTL   time.Duration // the longest of theirs
}

// ReleaseAll starts to remove all claims, and is done when Unremoved is 0. It leaves a claim to
// expire if a function still runs under it, since the next holder would overlap with that function.
func (e *Engine) ReleaseAll(now time.Time) (left Left) {
	e.phase = releasing
	for _, cl := range slices.Collect(e.claims.all()) {
		h := cl.hold
		if h != nil {
			e.invalidate(h, errClosedUnder)
		}
		switch {
		case h != nil && h.running > 0 && !cl.local && cl.request == nil:
			left.Names, left.TTL = append(left.Names, h.name), max(left.TTL, cl.applied)
			e.leaveToExpire(now, cl)
		case cl.state == claimHeld:
			e.retire(now, cl)
		case cl.state == claimRemoving && cl.request == nil:
			e.sendRelease(now, cl)
			cl.request.Background = true
		}
	}
	return left
}

func (e *Engine) leaveToExpire(now time.Time, cl *claim) {
	if cl.state == claimHeld {
		e.retireAt(now, cl, now.Add(cl.applied))
	}
	e.forget(now, cl)
}

// Stop gives up on the removals that remain. It returns an error if any claim was left in the
// store against the client's will.
func (e *Engine) Stop(now time.Time) error {
	for cl := e.claims.first(); cl != nil; cl = e.claims.first() {
		err := ErrNoAnswer
		if cl.request.Queued() { // Since ReleaseAll, no claim has waited for a timer.
			err = ErrUnsent
		}
		if k := cl.call; k != nil && k.Err == nil {
			k.Err = err
		}
		if e.closeFailure == nil {
			e.closeFailure = err
		}
		e.dropRequest(cl)
		e.forget(now, cl)
	}
	return e.closeFailure
}
