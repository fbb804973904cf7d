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

// EndWrite follows each BeginWrite that succeeded.
func (e *Engine) EndWrite(now time.Time, l *Lease, outcome WriteOutcome) {
	cl := l.hold.claim
	cl.writes--
	switch {
	case outcome == Refused && cl.state == claimHeld:
		e.onRemoved(now, cl)
	case outcome == Changed && cl.queue != nil:
		cl.queue.turnEnds = time.Time{}
	}
}
