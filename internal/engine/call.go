package engine

import (
	"errors"
	"time"

	"github.com/anylock/anylock/backend"
)

// tidyWait is how long a call whose context has ended waits for its claim's removal, so that
// on a healthy store the claim is gone when the call returns.
const tidyWait = 50 * time.Millisecond

// Options are what an acquire asks for.
type Options struct {
	Limit       int // as in backend.Details
	TTL         time.Duration
	Value       []byte
	MaxHold     time.Duration // 0 for no limit
	GiveUp      time.Time     // when to stop waiting for a holder; zero to wait for ever
	Try         bool          // it does not wait for a holder at all
	Fair        bool
	Fallback    bool
	SeeksResult bool // as in backend.Claim
}

// Overdue says whether a call has waited for a holder for as long as it may.
func (o *Options) Overdue(now time.Time) bool { return !o.GiveUp.IsZero() && !now.Before(o.GiveUp) }

// A Call is one acquire or unlock in progress. An unlock needs only Caller and Lease.
type Call struct {
	Caller Caller
	Lease  *Lease // to be granted, or to be unlocked
	Name   string // as the caller knows it
	Key    string // as the store knows it
	Options
	Under     []*Lease  // the leases on Key in the caller's context, innermost first
	Deadline  time.Time // of the caller's context, if it has one
	Cancelled error     // why that context had ended before the call, if it had

	// Err is the result, once the Caller has been woken.
	Err error
	// Outage is why the call was given a local claim, if it was.
	Outage error
	// NoResult is as in backend.Standing.
	NoResult bool

	state  callState
	timer  timer
	inAll  node[Call] // in Engine.calls
	inLine node[Call] // in a lease's gate, a local queue's followers, or a lock's clearing calls
	serial uint64     // of its joining the followers or the clearing calls

	lock  *lock       // nil for a re-entry or an unlock
	queue *localQueue // which it leads or follows, if it is a plain exclusive call
	claim *claim      // its place in the store's queue, or the claim whose removal it waits for

	began        time.Time // the current attempt, or the unlock
	hurried      bool      // the attempt is cut short, because the store is known to be down
	contended    bool      // it, or a leader that it followed, has found the lock taken
	failure      error     // of the last attempt, unless the store answered it
	failures     int       // in a row
	failingSince time.Time // the first of those that was the store's fault
	deniedSince  time.Time // the first refusal since it last found the lock taken
}

type callState uint8

const (
	callNew         callState = iota
	callReentering            // It waits for its turn under a lease of its own context.
	callFollowing             // It waits in a local queue.
	callClearing              // It waits for the client's earlier claims on the name to be removed.
	callAsking                // It waits for the answer to an Acquire or a Check.
	callWatching              // Its claim waits in the store, which will say when to look again.
	callParked                // Its claim waits in the store, behind others of the client's that will be granted first.
	callPausing               // It waits for its timer, to poll or to retry.
	callWithdrawing           // It has failed, and waits briefly for its claim to be removed.
	callReleasing             // It is an unlock, and waits for its claim to be removed.
	callDone
)

// Resume lets a call that has not started carry on from another, whose attempt had this failure.
func (k *Call) Resume(failure error) { k.failure = failure }

// Acquire starts a call. If it succeeds, k.Lease has been granted.
func (e *Engine) Acquire(now time.Time, k *Call) {
	e.register(k)
	e.start(now, k)
}

func (e *Engine) register(k *Call) {
	k.timer.owner = k
	e.calls.push(&k.inAll, k)
}

func (e *Engine) start(now time.Time, k *Call) {
	switch {
	case e.phase >= closing:
		e.finish(k, ErrClosed)
	case e.reenter(now, k):
	case e.phase == draining:
		e.finish(k, ErrClosed)
	case k.Cancelled != nil:
		e.finish(k, k.Cancelled)
	case k.Limit == 1 && !k.Fair:
		k.lock = e.useLock(k.Key)
		e.joinQueue(now, k)
	default:
		k.lock = e.useLock(k.Key)
		e.attempt(now, k)
	}
}

// Cancel ends an acquire whose context has ended. The call may still take a moment, and may have
// succeeded already.
func (e *Engine) Cancel(now time.Time, k *Call, cause error) {
	switch k.state {
	case callDone:
	case callWithdrawing:
		e.finish(k, k.Err)
	case callFollowing:
		q := k.queue
		e.fail(now, k, gaveUp(cause, q.failure, q.answered || q.leader.contended))
	case callReentering:
		e.fail(now, k, gaveUp(cause, nil, true))
	default:
		failure := k.failure
		if r := k.awaited(); r != nil && failure == nil {
			failure = Backlogged(&r.Ticket, k.began, now)
		}
		if failure != nil && e.config.Down(now) {
			failure = InOutage(failure)
		}
		e.fail(now, k, gaveUp(cause, failure, k.contended))
	}
}

// OwnRequest returns the request whose answer is all that the call waits for, if there is one.
// Until its Deadline, the Caller loses nothing by sending it itself.
func (k *Call) OwnRequest() *Request {
	if k.state != callAsking && k.state != callReleasing || k.hurried {
		return nil
	}
	return k.claim.request
}

// awaited returns the request that holds up the call's attempt, or nil if it is not in one.
// A call in an attempt always has one, by invariant 6.
func (k *Call) awaited() *Request {
	switch k.state {
	case callAsking:
		return k.claim.request
	case callClearing:
		return k.lock.pendingRemovals.first().request
	}
	return nil
}

func (k *Call) onTimer(e *Engine, now time.Time) {
	switch k.state {
	case callReentering:
		e.fail(now, k, ErrLocked)
	case callFollowing:
		e.onFollowerOverdue(now, k)
	case callClearing, callAsking:
		e.onAttemptTimeout(now, k)
	case callWatching:
		e.onWatcherOverdue(now, k)
	case callParked, callPausing:
		e.attempt(now, k)
	case callWithdrawing:
		e.finish(k, k.Err)
	case callReleasing:
		e.onUnlockTimeout(now, k)
	}
}

// waitUntil puts a call in a state that its timer ends at the given time, unless that is zero.
func (e *Engine) waitUntil(k *Call, state callState, at time.Time) {
	k.state = state
	if at.IsZero() {
		e.stopTimer(&k.timer)
	} else {
		e.setTimer(&k.timer, at)
	}
}

// fail ends an acquire without a lease, and passes on or removes what it had.
func (e *Engine) fail(now time.Time, k *Call, err error) {
	switch k.state {
	case callReentering:
		e.leaveGate(now, k, err)
		return
	case callFollowing:
		e.finish(k, err)
		return
	}
	k.inLine.unlink()
	cl, q := k.claim, k.queue
	k.queue = nil
	if q != nil && e.transferClaim(now, q, cl) {
		e.finish(k, err)
		return
	}
	if cl != nil {
		e.retire(now, cl)
	}
	if q != nil {
		e.passLead(now, q)
	}

	k.Err = err
	switch {
	case cl == nil, cl.state == claimGone, errors.Is(err, backend.ErrUnavailable), errors.Is(err, ErrClosed):
		e.finish(k, err)
	case errors.Is(err, ErrLocked):
		attach(k, cl)
		e.waitUntil(k, callWithdrawing, e.attemptEnd(k, now))
	default:
		attach(k, cl)
		e.waitUntil(k, callWithdrawing, now.Add(tidyWait))
	}
}

// finish wakes a call's Caller with its result.
func (e *Engine) finish(k *Call, err error) {
	if k.claim != nil {
		detach(k.claim)
	}
	if k.lock != nil {
		e.dropLock(k.lock)
	}
	e.stopTimer(&k.timer)
	k.inLine.unlink()
	k.inAll.unlink()
	k.state, k.Err, k.lock, k.queue = callDone, err, nil, nil
	e.Effects.Wake = append(e.Effects.Wake, k.Caller)
}

func attach(k *Call, cl *claim) { k.claim, cl.call = cl, k }

func detach(cl *claim) {
	if cl.call != nil {
		cl.call.claim, cl.call = nil, nil
	}
}

func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
