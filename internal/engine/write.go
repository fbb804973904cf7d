package engine

import (
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
)

// A WriteOutcome is what a SetValue or a Remember did to a claim.
type WriteOutcome uint8

// The outcomes of a write.
const (
	// Unchanged says that the write is over, and the claim is as it was granted.
	Unchanged WriteOutcome = iota
	// Changed says that the claim has another value, or that the write may still land.
	Changed
	// Refused says that the claim no longer has its grant.
	Refused
	// Released says that the write has also removed the claim, which Surrender allows.
	Released
)

// BeginWrite returns the claim to write to the store under. The store cannot tell the holders of
// one claim apart, so the claim is not handed off until EndWrite.
func (e *Engine) BeginWrite(l *Lease) (backend.Claim, error) {
	switch cl := l.hold.claim; {
	case l.unlocked:
		return backend.Claim{}, ErrNotHeld
	case cl.local:
		return backend.Claim{}, fmt.Errorf("%w: the lease is local", backend.ErrUnavailable)
	default:
		cl.writes++
		return cl.Claim, nil
	}
}

// Surrender ends a lease ahead of its Unlock, so that a write may remove its claim. The claim is still
// renewed, for as long as that write has to be repeated. Surrender does nothing, and returns false,
// unless the lease is valid and the only one of its hold.
func (e *Engine) Surrender(now time.Time, l *Lease) bool {
	if e.Check(now, l) != nil || len(l.hold.leases) > 1 {
		return false
	}
	l.hold.claim.surrendered = true
	e.end(l, ErrNotHeld)
	e.emptyGate(now, l)
	return true
}

// EndWrite follows each BeginWrite that succeeded.
func (e *Engine) EndWrite(now time.Time, l *Lease, outcome WriteOutcome) {
	cl := l.hold.claim
	cl.writes--
	switch {
	case outcome == Released:
		cl.released = true
	case outcome == Refused && cl.state == claimHeld:
		e.onRemoved(now, cl)
	case outcome == Changed && cl.queue != nil:
		cl.queue.turnEnds = time.Time{}
	}
}
