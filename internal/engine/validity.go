package engine

import (
	"fmt"
	"math/bits"
	"time"
)

// A claim's TTL has twenty steps, which count from the last request that the store confirmed. The
// worst outage of half the TTL lasts from step 5 to 15. A renewal then leaves by step 16, which
// leaves nearly a tenth of the TTL for its round trip.
const (
	stepsPerTTL = 20
	// stepsToRenew is when a claim is renewed. A renewal that fails is repeated within a step. One
	// that is unanswered is repeated only after as many steps again, so that a store which slows
	// down gets no more requests for it.
	stepsToRenew = 5
	// From stepsToDanger on, an unanswered renewal is taken for lost, and repeated at each step.
	stepsToDanger = 12
	// stepsValid leaves the rest of the TTL for clock drift, and for the holder to stop.
	stepsValid = 18
)

// validUntil is when the claim must be taken for lost.
func (cl *claim) validUntil() time.Time { return cl.from.Add(cl.applied * stepsValid / stepsPerTTL) }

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
		e.setTimerOnBeat(&cl.timer, due)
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
	// Giving up a little early lets a timer that is a little late still tell the holder in time.
	giveUp := cl.validUntil().Add(-cl.step() / 4)
	if !now.Before(giveUp) {
		e.lapse(now, cl)
		return
	}
	e.setTimerOnBeat(&cl.timer, earlier(e.onBeat(cl, now.Add(cl.step())), giveUp))
	last := cl.renewal
	if last != nil && cl.awaitsRenewal(now) {
		return
	}
	retry := last != nil && last.Due.Equal(cl.validUntil()) // Nothing has been confirmed since.
	if cl.hold != nil {
		cl.Holds = len(cl.hold.leases)
	}
	cl.renewal = e.send(now, Renew, cl)
	// The claims nearest their end go first, so that a store which cannot keep up starves none of
	// them. Retries go last, so that a part of the store which is down starves no other.
	cl.renewal.Due, cl.renewal.Background, cl.renewal.MaxDelay = cl.validUntil(), retry, cl.step()
	// The claim's present end is no limit, since an earlier renewal may yet move it.
	cl.renewal.AnswerWithin = (stepsValid - stepsToRenew) * cl.step()
}

// awaitsRenewal says whether it is too early to repeat the claim's last renewal.
func (cl *claim) awaitsRenewal(now time.Time) bool {
	r := cl.renewal
	return r.Queued() ||
		r.InFlight() && now.Sub(r.SentAt()) < stepsToRenew*cl.step() && now.Sub(cl.from) < stepsToDanger*cl.step()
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
	case !reply.Renewal.Alive && cl.surrendered: // Its holder's write may have removed it.
	case !reply.Renewal.Alive:
		e.onRemoved(now, cl)
	case from.After(cl.from):
		cl.from = from
		e.scheduleRenewal(now, cl)
		if repeat := cl.renewal; repeat != nil {
			repeat.Withdraw()
			if !repeat.InFlight() { // One that is on its way serves as the next renewal.
				cl.renewal = nil
			}
		}
	}
}

// onRemoved gives up a claim that the store says it no longer has.
func (e *Engine) onRemoved(now time.Time, cl *claim) {
	if cl.state == claimWaiting {
		e.requeue(now, cl)
		return
	}
	cl.removed = true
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
