package engine

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/transport/lane"
)

// failedWatchPause keeps a watch that fails at once from making a busy loop. It is given as a
// number of failures for Backoff.
const failedWatchPause = 5

// A claim is one of this client's places in a queue in the store.
type claim struct {
	backend.Claim
	state           claimState
	local           bool // LocalFallback granted it, and the store knows nothing of it
	refused         bool // the store refused its Acquire
	removalFailures int32
	lock            *lock
	serial          uint64 // of its making
	timer           timer  // for its next renewal, or its removal
	inAll           node[claim]

	applied time.Duration // the TTL that the store applies; 0 until the store has answered
	from    time.Time     // the store keeps the claim until at least from + applied

	call    *Call    // which waits for its grant, or for its removal
	request *Request // its one Acquire, Check, Watch or Release that has not been answered
	renewal *Request // its latest Renew, unless one has been confirmed since

	waiter *waiter // while it waits

	// Once it is granted:
	hold        *hold       // nil once that has been unlocked
	queue       *localQueue // which it serves, if any
	writes      int32       // between BeginWrite and EndWrite
	surrendered bool        // see Surrender
	released    bool        // a write has removed it
	removed     bool        // someone else has
	waitedLong  bool        // its Since has been moved to its grant

	// Once it is of no more use:
	inPending     node[claim] // in the lock's pendingRemovals
	pendingSerial uint64      // of its joining them
}

type claimState uint8

const (
	claimSending   claimState = iota // Its Acquire has not been answered.
	claimWaiting                     // It is queued in the store, and is being renewed.
	claimHeld                        // It is granted, and is being renewed unless it is local.
	claimAbandoned                   // It is of no use, but its removal must wait for its Acquire's answer.
	claimRemoving                    // It is of no use, and may still be in the store.
	claimGone
)

func (e *Engine) newClaim(now time.Time, k *Call, state claimState) *claim {
	cl := &claim{state: state, lock: k.lock, serial: e.nextSerial(), from: now, Claim: backend.Claim{
		Name:    k.Key,
		Details: backend.Details{Limit: k.Limit, TTL: k.TTL, Since: now, Owner: e.config.Owner, Value: k.Value},
		Holds:   1, SeeksResult: k.SeeksResult,
	}}
	cl.timer.owner = cl
	cl.lock.refs++
	e.claims.push(&cl.inAll, cl)
	e.countClaim(cl, 1)
	return cl
}

func (e *Engine) setState(cl *claim, state claimState) {
	e.countClaim(cl, -1)
	cl.state = state
	if state != claimGone {
		e.countClaim(cl, 1)
	}
}

func (e *Engine) countClaim(cl *claim, change int32) {
	e.claimsIn[cl.state] += int(change)
	if cl.contends() {
		cl.lock.contenders += change
	}
}

func (cl *claim) onTimer(e *Engine, now time.Time) {
	if cl.state == claimRemoving {
		e.onRemovalTimer(now, cl)
	} else {
		e.onRenewalDue(now, cl)
	}
}

func (e *Engine) onAcquireReply(now time.Time, cl *claim, sent time.Time, reply Reply) {
	k, s, err := cl.call, reply.Standing, reply.Err
	if !sent.IsZero() {
		cl.from = sent
	}
	if err == nil {
		cl.Ref, cl.applied = s.Ref, cmp.Or(s.TTL, cl.TTL)
	}
	cl.refused = err != nil && !errors.Is(err, backend.ErrUnavailable)
	// After any other error the claim may be in the store.
	absent := errors.Is(err, ErrUnsent) || err == nil && s.State == backend.Absent

	switch abandoned := cl.state == claimAbandoned; {
	case abandoned && absent:
		e.forget(now, cl)
	case abandoned:
		e.setState(cl, claimRemoving)
		e.sendRelease(now, cl)
	case absent && err == nil:
		e.forget(now, cl)
		e.onLocked(now, k)
	case absent:
		e.forget(now, cl)
		e.onFailure(now, k, err, sent)
	case err != nil:
		e.retire(now, cl)
		e.onFailure(now, k, err, sent)
	default:
		e.onQueued(now, cl, sent, s)
	}
}

// onQueued takes the store's first word on a claim that it has queued or granted.
func (e *Engine) onQueued(now time.Time, cl *claim, sent time.Time, s backend.Standing) {
	k := cl.call
	if !s.From.IsZero() {
		cl.from = s.From
	}
	if !now.Before(cl.validUntil()) {
		e.retire(now, cl)
		e.onFailure(now, k, fmt.Errorf("%w: its answer took most of the TTL of %v", backend.ErrUnavailable, cl.applied), sent)
		return
	}
	e.setState(cl, claimWaiting)
	e.settle(now, k, s)
}

func (e *Engine) onCheckReply(now time.Time, cl *claim, r *lane.Ticket, reply Reply) {
	switch k := cl.call; {
	case reply.Err == nil:
		e.onStanding(now, cl, reply.Standing)
	case errors.Is(reply.Err, ErrUnsent) && k.contended && !k.Overdue(now) && !heldUp(r, k.began, now):
		// The look came too near the caller's deadline. What the call has waited for is a holder.
		e.pause(now, k, e.config.Backoff(shedPause))
	default: // The claim keeps its place.
		e.onFailure(now, k, reply.Err, r.SentAt())
	}
}

func (e *Engine) onWatchReply(now time.Time, cl *claim, reply Reply) {
	switch seq := reply.Standing.Seq; {
	case reply.Err != nil:
		e.pause(now, cl.call, e.config.Backoff(failedWatchPause))
	case seq > 0:
		e.onStanding(now, cl, backend.Standing{State: backend.Granted, Seq: seq})
	default:
		e.attempt(now, cl.call)
	}
}

// onStanding takes the store's word on a claim that has been waiting.
func (e *Engine) onStanding(now time.Time, cl *claim, s backend.Standing) {
	// Others may have been granted in the belief that a lapsed claim had expired, so nothing that
	// the store says of it can make it count again.
	lapsed := !now.Before(cl.validUntil())
	if s.Ref != "" {
		cl.Ref = s.Ref
	}
	if s.TTL != 0 && s.TTL < cl.applied && !s.From.IsZero() {
		cl.applied, cl.from = s.TTL, s.From
		e.stopRenewing(cl) // Its timer was set for the longer TTL.
	}
	// Count validity from the request that granted the claim. Renewals made while it waited may
	// have reached other RedLock servers than those that granted it.
	if !s.From.IsZero() && (s.State == backend.Granted || s.From.After(cl.from)) {
		cl.from = s.From
	}
	if lapsed || s.State == backend.Absent || !now.Before(cl.validUntil()) {
		e.requeue(now, cl)
	} else {
		e.settle(now, cl.call, s)
	}
}

// settle acts on the standing of k's claim, which is in the store and valid.
func (e *Engine) settle(now time.Time, k *Call, s backend.Standing) {
	switch cl := k.claim; {
	case s.State == backend.Waiting:
		e.scheduleRenewal(now, cl)
		e.onWaiting(now, k, s)
	case k.lock.holders.barredLocally(cl.Limit):
		e.retire(now, cl)
		e.onLocked(now, k)
	case s.Seq < 1 || s.Seq > backend.MaxSeq:
		e.retire(now, cl)
		e.fail(now, k, fmt.Errorf("%w: the store's sequence number, with the URL's token_base if it has one, is %d, which does not fit in a token", backend.ErrInvalid, s.Seq))
	default:
		cl.Seq, k.NoResult = s.Seq, s.NoResult
		if cl.waitedLong = now.Sub(cl.Since) >= time.Second; cl.waitedLong {
			cl.Since = now
		}
		e.endWait(now, cl)
		e.stopRenewing(cl)
		e.scheduleRenewal(now, cl)
		e.setState(cl, claimHeld)
		e.win(now, k, cl)
	}
}

// win ends k's contention with a lease on a claim that has just been granted.
func (e *Engine) win(now time.Time, k *Call, cl *claim) {
	cl.lock.holders.add(cl, 1)
	if k.queue != nil {
		e.beginTurn(now, k.queue, cl)
	}
	e.grant(now, k, cl, cl.Seq<<TurnBits)
}

// requeue replaces a waiting claim that has lapsed or is no longer in the store.
func (e *Engine) requeue(now time.Time, cl *claim) {
	k := cl.call
	e.retire(now, cl)
	if k.state != callAsking {
		e.beginAttempt(now, k)
	}
	e.claimWhenClear(now, k)
}
