package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

const (
	// maxUnremoved bounds the memory that a long outage costs on a store whose claims do not
	// expire singly. Beyond it no new claim is made.
	maxUnremoved = 100_000

	// A removal that the store refuses is repeated rarely, since only an operator can mend that.
	firstRefusalPause, lastRefusalPause = time.Second, 10 * time.Minute

	// attemptsWhenClosing lets a closing client get past a broken connection, without waiting out
	// its time on a store that is down.
	attemptsWhenClosing = 3
)

// Unremoved returns the number of claims that are of no more use, and may still be in the store.
func (e *Engine) Unremoved() int { return e.claimsIn[claimAbandoned] + e.claimsIn[claimRemoving] }

// retire stops using a claim, and removes it from the store as soon as it can.
func (e *Engine) retire(now time.Time, cl *claim) { e.retireAt(now, cl, now) }

// retireAt stops using a claim, and starts to remove it at the given time.
func (e *Engine) retireAt(now time.Time, cl *claim, removeAt time.Time) {
	detach(cl)
	e.stopRenewing(cl)
	e.endWait(now, cl)
	// A later call on the name waits for the claim's removal, so as not to find it in its way. The
	// exception is a claim that has been unlocked and has no local queue. It is no more in the way
	// than another client's would be, unless its release fails.
	inTheWay := cl.state != claimHeld || cl.hold != nil || cl.queue != nil
	if cl.state == claimHeld {
		cl.lock.holders.add(cl, -1)
	}

	switch {
	case cl.local, cl.released && cl.hold == nil && cl.request == nil, cl.state == claimSending && cl.request != nil && cl.request.Withdraw():
		e.forget(now, cl)
	case cl.state == claimSending && cl.request != nil: // A Release must not overtake the Acquire.
		e.setState(cl, claimAbandoned)
		e.markPending(cl)
	case removeAt.After(now):
		e.setState(cl, claimRemoving)
		e.setTimer(&cl.timer, removeAt)
	default:
		e.dropRequest(cl)
		e.setState(cl, claimRemoving)
		e.sendRelease(now, cl)
		if inTheWay {
			e.markPending(cl)
		}
	}

	if q := cl.queue; q != nil {
		cl.queue, q.claim = nil, nil
		e.passLead(now, q)
	}
}

// markPending makes later calls on the claim's name wait for its removal.
func (e *Engine) markPending(cl *claim) {
	if cl.state == claimRemoving && (cl.request == nil || cl.request.Background) {
		cl.lock.expedited = false
	}
	if cl.inPending.list == nil {
		cl.pendingSerial = e.nextSerial()
		cl.lock.pendingRemovals.push(&cl.inPending, cl)
	}
}

// awaitRemovals makes k wait for the removals that are pending now. It does not wait for later
// ones, of which a busy name may never be free.
func (e *Engine) awaitRemovals(now time.Time, k *Call) {
	lk := k.lock
	k.state, k.serial = callClearing, e.nextSerial()
	lk.clearing.push(&k.inLine, k)
	if !lk.expedited {
		lk.expedited = true
		for cl := range lk.pendingRemovals.all() {
			e.expedite(now, cl)
		}
	}
}

// expedite sends a retired claim's Release now, and ahead of those that nobody waits for.
func (e *Engine) expedite(now time.Time, cl *claim) {
	if r := cl.request; cl.state == claimRemoving && (r == nil || r.Background && r.Withdraw()) {
		e.sendRelease(now, cl)
	}
}

func (e *Engine) sendRelease(now time.Time, cl *claim) {
	e.vacate(cl)
	cl.request = e.send(now, Release, cl)
	if expiry, expires := e.expiry(cl); expires && expiry.After(now) {
		e.setTimer(&cl.timer, expiry)
	} else {
		e.stopTimer(&cl.timer)
	}
}

// expiry returns when a retired claim is sure to have expired, even if its last request reached
// the store late. A claim in a session lasts for as long as any other claim of that session.
func (e *Engine) expiry(cl *claim) (at time.Time, expires bool) {
	return cl.from.Add(2*max(cl.TTL, cl.applied) + e.config.Timeout), !e.config.Info.Sessions
}

func (e *Engine) onRemovalTimer(now time.Time, cl *claim) {
	switch {
	case cl.request == nil:
		e.sendRelease(now, cl)
		cl.request.Background = true
		e.markPending(cl)
	case cl.request.Withdraw(): // The claim has expired before its Release had a turn.
		e.forget(now, cl)
	}
}

func (e *Engine) onReleaseReply(now time.Time, cl *claim, sent time.Time, reply Reply) {
	if k := cl.call; k != nil && k.state == callReleasing {
		e.onUnlockReply(now, k, reply)
	} else if k != nil {
		e.finish(k, k.Err)
	}

	cl.removalFailures++
	refused := !errors.Is(reply.Err, backend.ErrUnavailable)
	switch expiry, expires := e.expiry(cl); {
	case reply.Err == nil, expires && !now.Before(expiry):
		e.forget(now, cl)
	case refused && cl.refused: // A store that takes neither request cannot have the claim.
		e.forget(now, cl)
	case e.phase == releasing && (refused || cl.removalFailures >= attemptsWhenClosing):
		e.closeFailure = reply.Err
		e.forget(now, cl)
	case e.phase == releasing:
		e.sendRelease(now, cl)
	default:
		e.setTimer(&cl.timer, now.Add(e.removalPause(int(cl.removalFailures), refused)))
		e.markPending(cl)
		e.failClearingCalls(now, cl, reply.Err, sent)
	}
}

func (e *Engine) removalPause(failures int, refused bool) time.Duration {
	if refused {
		return min(firstRefusalPause<<min(failures-1, 10), lastRefusalPause)
	}
	return e.config.Backoff(failures)
}

// failClearingCalls fails the attempts that waited for a removal which has failed.
func (e *Engine) failClearingCalls(now time.Time, cl *claim, err error, sent time.Time) {
	waiting := slices.Collect(cl.lock.clearing.all())
	waiting = slices.DeleteFunc(waiting, func(k *Call) bool { return k.serial < cl.pendingSerial })
	for _, k := range waiting {
		k.inLine.unlink()
		e.onFailure(now, k, err, sent)
	}
}

// forget drops a claim that is not in the store, or is left to expire there.
func (e *Engine) forget(now time.Time, cl *claim) {
	if k := cl.call; k != nil && (k.state == callWithdrawing || k.state == callReleasing) {
		e.finish(k, k.Err)
	}
	detach(cl)
	e.vacate(cl)
	e.stopTimer(&cl.timer)
	e.setState(cl, claimGone)
	cl.request = nil
	cl.inAll.unlink()
	cl.inPending.unlink()

	lk := cl.lock
	for k := lk.clearing.first(); k != nil; k = lk.clearing.first() {
		if oldest := lk.pendingRemovals.first(); oldest != nil && oldest.pendingSerial < k.serial {
			break
		}
		k.inLine.unlink()
		e.enqueue(now, k)
	}
	cl.lock = nil
	e.dropLock(lk)
}
