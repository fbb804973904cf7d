package engine

import (
	"fmt"
	"math/bits"
	"time"
)

// A claim is renewed by a quarter of its TTL. A renewal that fails is repeated within a twentieth.
// One that is unanswered is repeated only after another quarter, so that a store which slows down
// gets no more requests for it. From 14 twentieths on it is repeated all the same, since it may be
// lost. The claim is given up after 17, so that a timer which is a little late still tells the
// holder by 18. An outage of half the TTL that starts at the worst moment thus ends with a
// twentieth to spare.
const (
	stepsPerTTL  = 20
	stepsToRenew = 5
	stepsToHurry = 14
)

// validUntil is when the claim must be taken for lost. The last tenth of the TTL is for clock
// drift, and gives the holder time to stop.
func (cl *claim) validUntil() time.Time { return cl.from.Add(cl.applied - cl.applied/10) }

func (cl *claim) step() time.Duration { return cl.applied / stepsPerTTL }

// onBeat returns the last beat of a claim's that is not after t. Beats are a power of two apart,
// at most one step, so claims with like TTLs share them and are renewed in one request.
func (e *Engine) onBeat(cl *claim, t time.Time) time.Time {
	beat := time.Duration(1) << (bits.Len64(uint64(cl.step()|1)) - 1)
	return t.Add(-(t.Sub(e.origin) & (beat - 1)))
}

// scheduleRenewal sets a claim's timer after its validity has changed.
func (e *Engine) scheduleRenewal(now time.Time, cl *claim) {
	due := e.onBeat(cl, cl.from.Add(stepsToRenew*cl.step()))
	// If the answer was so slow that the next renewal is already due, retries keep their pace.
	if due.After(now) || !cl.timer.isSet() {
		e.setTimer(&cl.timer, due)
	}
}

func (e *Engine) stopRenewing(cl *claim) {
	e.stopTimer(&cl.timer)
	if cl.renewal != nil {
		cl.renewal.Withdraw()
		cl.renewal = nil
	}
}

func (e *Engine) onRenewalDue(now time.Time, cl *claim) {
	next := now.Add(cl.step())
	if next.After(cl.validUntil()) {
		e.lapse(now, cl)
		return
	}
	e.setTimer(&cl.timer, e.onBeat(cl, next))
	retry := cl.renewal != nil
	if retry && cl.awaitsRenewal(now) {
		return
	}
	if cl.hold != nil {
		cl.Holds = len(cl.hold.leases)
	}
	cl.renewal = e.send(now, Renew, cl)
	// The claims nearest their end go first, so that a store which cannot keep up starves none of
	// them. Retries go last, so that a part of the store which is down starves no other.
	cl.renewal.Due, cl.renewal.Background, cl.renewal.MaxDelay = cl.validUntil(), retry, cl.step()
	// A repeat gets as long as a first try, since an earlier one may yet extend the claim.
	cl.renewal.Patience = cl.validUntil().Sub(cl.from) - stepsToRenew*cl.step()
}

// awaitsRenewal says whether it is too early to repeat the claim's last renewal.
func (cl *claim) awaitsRenewal(now time.Time) bool {
	r := cl.renewal
	return r.Queued() ||
		r.InFlight() && now.Sub(r.SentAt()) < stepsToRenew*cl.step() && now.Sub(cl.from) < stepsToHurry*cl.step()
}

func (e *Engine) onRenewReply(now time.Time, r *Request, reply Reply) {
	cl, from := r.claim, reply.Renewal.From
	if from.IsZero() {
		from = r.SentAt()
	}
	e.renewalFailure = reply.Err
	switch {
	case reply.Err != nil, cl.state != claimWaiting && cl.state != claimHeld:
	case r.Claim.Seq != cl.Seq: // An answer about the claim's wait says nothing of its grant.
	case !now.Before(cl.validUntil()):
		e.lapse(now, cl)
	case !reply.Renewal.Alive:
		e.onRemoved(now, cl)
	case from.After(cl.from):
		cl.from = from
		e.scheduleRenewal(now, cl)
		// A repeat that is on its way serves as the next renewal.
		if cl.renewal != nil && (cl.renewal.Withdraw() || !cl.renewal.InFlight()) {
			cl.renewal = nil
		}
	}
}

// onRemoved gives up a claim that the store says it no longer has.
func (e *Engine) onRemoved(now time.Time, cl *claim) {
	if cl.state == claimWaiting {
		e.requeue(now, cl)
		return
	}
	e.lose(now, cl.hold, ErrRemoved)
	e.retire(now, cl)
}

// lapse gives up a claim that was not renewed in time.
func (e *Engine) lapse(now time.Time, cl *claim) {
	if cl.state == claimWaiting {
		e.requeue(now, cl)
		return
	}
	reason := "no answer"
	if e.renewalFailure != nil {
		reason = e.renewalFailure.Error()
	}
	e.lose(now, cl.hold, fmt.Errorf("%w: not renewed within its TTL of %v: %s", ErrLost, cl.applied, reason))
	// The holder has the rest of the TTL to stop.
	e.retireAt(now, cl, cl.from.Add(cl.applied))
}
