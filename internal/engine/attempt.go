package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
)

// downWait is how long TryLock and calls with a fallback wait for a store that is known to be
// down. They still ask, so that they notice when it is back.
const downWait = 50 * time.Millisecond

// contendedPause is the pause of a call that has no claim to wait with, because a local lease is
// in its way or the store would not queue it. It is given as a number of failures for Backoff.
const contendedPause = 4

// shedPause is likewise that of a call whose request was dropped unsent. A prompt retry would have even
// less time to spare, and such retries would take the CPU from the calls that can still be served.
const shedPause = 8

// AttemptLimit returns how long a call with these options waits for one answer of the store's.
func (e *Engine) AttemptLimit(now time.Time, o *Options) time.Duration {
	if (o.Try || o.Fallback) && e.config.Down(now) {
		return min(downWait, e.config.Timeout)
	}
	return e.config.Timeout
}

// attemptEnd returns when an attempt that starts now must end. Time that the call has spent past
// its GiveUp counts against the attempt, so that the call's own limit holds.
func (e *Engine) attemptEnd(k *Call, now time.Time) time.Time {
	return earlier(now, k.GiveUp).Add(e.AttemptLimit(now, &k.Options))
}

func (e *Engine) beginAttempt(now time.Time, k *Call) {
	limit := e.AttemptLimit(now, &k.Options)
	k.began, k.hurried = now, limit < e.config.Timeout
	e.waitUntil(k, callAsking, earlier(now, k.GiveUp).Add(limit))
}

// attempt asks the store once. It ends in a grant, onLocked or onFailure.
func (e *Engine) attempt(now time.Time, k *Call) {
	e.beginAttempt(now, k)
	if k.claim != nil {
		e.ask(now, k, Check)
	} else {
		e.claimWhenClear(now, k)
	}
}

// claimWhenClear makes a claim for k once the client's earlier claims on the name have been removed,
// so that the call does not find its own client in its way.
func (e *Engine) claimWhenClear(now time.Time, k *Call) {
	switch unremoved := e.Unremoved(); {
	case k.lock.holders.barredLocally(k.Limit):
		e.onLocked(now, k)
	case e.config.Info.Sessions && unremoved > maxUnremoved:
		e.onFailure(now, k, fmt.Errorf("%w: %d earlier claims are still to be removed", ErrOverloaded, unremoved), time.Time{})
	case k.lock.pendingRemovals.empty():
		e.enqueue(now, k)
	default:
		e.awaitRemovals(now, k)
	}
}

// enqueue makes a new claim for k.
func (e *Engine) enqueue(now time.Time, k *Call) {
	cl := e.newClaim(now, k, claimSending)
	cl.ID, cl.NoWait = e.config.NewID(), k.Overdue(now)
	cl.Behind = !cl.NoWait && int64(k.lock.contenders) > e.parksBehind(cl.Limit)
	attach(k, cl)
	e.ask(now, k, Acquire)
}

func (e *Engine) ask(now time.Time, k *Call, kind Kind) {
	r := e.send(now, kind, k.claim)
	k.state, k.claim.request = callAsking, r
	r.Deadline = e.dueAt(&k.timer)
	if k.queue == nil || k.queue.followers.empty() { // Otherwise the answer may serve a follower.
		r.Deadline = earlier(r.Deadline, k.Deadline)
	}
}

func (e *Engine) onAttemptTimeout(now time.Time, k *Call) {
	r := k.awaited()
	err := Blame(&r.Ticket, k.began, now)
	k.inLine.unlink()
	switch cl := k.claim; {
	case cl == nil:
	case cl.state == claimSending:
		e.retire(now, cl)
	default: // A waiting claim keeps its place.
		e.dropRequest(cl)
	}
	e.onFailure(now, k, err, r.SentAt())
}

// onFailure ends an attempt that the store did not answer, or refused. sent is when the request
// that failed was sent, if it was.
func (e *Engine) onFailure(now time.Time, k *Call, err error, sent time.Time) {
	if !errors.Is(err, backend.ErrUnavailable) {
		e.onRefusal(now, k, err)
		return
	}
	if k.hurried {
		err = InOutage(err)
	}
	k.failure = err
	k.failures++
	e.Effects.Notices = append(e.Effects.Notices, Notice{Kind: AttemptFailed, Name: k.Name, Err: err})
	if k.Fallback {
		e.considerFallback(now, k, sent)
		return
	}
	e.tellFollowers(k.queue, err)
	e.retryOrFail(now, k, err)
}

// onRefusal ends a call, unless it was waiting for a holder and may only have met a secret as that
// was being replaced. It then gets as long as a lease does in an outage.
func (e *Engine) onRefusal(now time.Time, k *Call, err error) {
	if k.deniedSince.IsZero() {
		k.deniedSince = now
	}
	if !k.contended || !errors.Is(err, backend.ErrDenied) || now.Sub(k.deniedSince) >= k.TTL/2 || k.Overdue(now) {
		e.fail(now, k, err)
		return
	}
	k.failures++
	e.pause(now, k, e.config.Backoff(k.failures))
}

func (e *Engine) retryOrFail(now time.Time, k *Call, err error) {
	switch {
	case k.Overdue(now):
		e.fail(now, k, err)
	case errors.Is(err, ErrUnsent):
		e.pause(now, k, e.config.Backoff(shedPause))
	default:
		e.pause(now, k, e.config.Backoff(k.failures))
	}
}

// onLocked ends an attempt that found the lock taken, when the call has no claim that waits.
func (e *Engine) onLocked(now time.Time, k *Call) {
	if e.mayWait(now, k) {
		e.pause(now, k, e.config.Backoff(contendedPause))
	}
}

// onWaiting ends an attempt that left the call's claim waiting in the store.
func (e *Engine) onWaiting(now time.Time, k *Call, s backend.Standing) {
	cl := k.claim
	first := cl.waiter == nil
	if first {
		e.beginWait(cl, s.Order)
	}
	unranked := first && cl.Behind && s.Order != 0 && s.Wait == nil // The driver may not have looked at the queue.
	switch {
	case unranked && (!cl.isParked() || k.Overdue(now)):
		e.ask(now, k, Check)
	case !e.mayWait(now, k):
	case cl.isParked():
		e.waitUntil(k, callParked, k.GiveUp)
	case s.Wait == nil:
		if cl.waiter.poller == nil {
			cl.waiter.poller = pace.NewPoller(now, s.Ahead)
		}
		e.pause(now, k, max(s.Poll, cl.waiter.poller.Pause(now, s.Ahead)))
	default:
		cl.request = e.send(now, Watch, cl)
		// However sure a store is to wake its waiters, they look once in each TTL.
		cl.request.Wait, cl.request.Deadline = s.Wait, now.Add(max(cl.TTL, time.Second))
		e.waitUntil(k, callWatching, k.GiveUp)
	}
}

// mayWait notes that the lock is taken, and fails the call if its time is up.
func (e *Engine) mayWait(now time.Time, k *Call) bool {
	k.failure, k.failures, k.failingSince = nil, 0, time.Time{}
	k.contended, k.deniedSince = true, time.Time{}
	e.tellFollowers(k.queue, nil)
	if k.Overdue(now) {
		e.fail(now, k, ErrLocked)
		return false
	}
	return true
}

// pause puts off the next attempt, but not past GiveUp, at which a call makes its last.
func (e *Engine) pause(now time.Time, k *Call, d time.Duration) {
	e.waitUntil(k, callPausing, earlier(now.Add(d), k.GiveUp))
}

// onWatcherOverdue ends the watch of a call whose time is up. The last Check follows the watch's
// reply, because a driver need not cope with two waits for one claim.
func (e *Engine) onWatcherOverdue(now time.Time, k *Call) {
	if end := k.GiveUp.Add(e.config.Timeout); now.Before(end) {
		e.Effects.Cancel = append(e.Effects.Cancel, k.claim.request)
		e.waitUntil(k, callWatching, end)
	} else {
		e.fail(now, k, ErrNoAnswer)
	}
}
