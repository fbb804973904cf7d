package engine

import (
	"fmt"
	"slices"
	"time"
)

// A hold is one caller's possession of a granted claim: a lease and its re-entries, all with one token.
type hold struct {
	claim   *claim
	name    string
	token   int64
	leases  []*Lease // those not yet unlocked
	lost    error    // why it ended before they were, if it did
	running int32    // functions under it, between BeginWork and EndWork
	bound   *bound   // nil without MaxHold
	// occupied is set until the hold is unlocked, or its claim is given up. A holder that has lost
	// its lease may thus still be using its time to stop.
	occupied bool

	firstLease [1]*Lease // the memory of leases, until there is a re-entry
}

// A bound limits the length of a hold.
type bound struct {
	length time.Duration
	endsAt time.Time
	timer  timer
}

// A Lease is one acquire's share in a hold. Its Holder is set before the acquire.
type Lease struct {
	Holder Holder

	hold     *hold
	own      hold // what hold points to, unless the lease is a re-entry
	since    time.Time
	limit    int   // as the acquire asked
	err      error // why it has ended
	unlocked bool

	parent *Lease // the lease that it re-enters, if any
	gate   *gate  // nil until it is re-entered
}

// These do not change once the lease is granted, so any goroutine may call them.

// Name returns the lock's name.
func (l *Lease) Name() string { return l.hold.name }

// Key returns the lock's name in the store.
func (l *Lease) Key() string { return l.hold.claim.Name }

// Token returns the fencing token.
func (l *Lease) Token() int64 { return l.hold.token }

// TTL returns the TTL that the store applies.
func (l *Lease) TTL() time.Duration { return l.hold.claim.applied }

// Since returns when the lease was granted.
func (l *Lease) Since() time.Time { return l.since }

// Limit returns the Limit that the acquire asked for.
func (l *Lease) Limit() int { return l.limit }

// Local says whether the store knows nothing of the lease.
func (l *Lease) Local() bool { return l.hold.claim.local }

// WaitedLong says whether the store has a Since for the lease's claim that is long before its grant.
func (l *Lease) WaitedLong() bool { return l.hold == &l.own && l.hold.claim.waitedLong }

// Expires returns when the claim may be gone, unless it is renewed, or zero if it may be gone already.
func (l *Lease) Expires() time.Time {
	h, cl := l.hold, l.hold.claim
	if l.unlocked || cl.local || cl.removed {
		return time.Time{}
	}
	if h.bound != nil {
		return earlier(cl.from, h.bound.endsAt).Add(cl.applied)
	}
	return cl.from.Add(cl.applied)
}

// Ended returns why the lease had ended at the Engine's last look, and whether its holder has
// unlocked or surrendered it.
func (l *Lease) Ended() (unlocked bool, cause error) {
	return l.unlocked || l.hold.claim.surrendered, l.err
}

// grant gives k a new hold on a claim.
func (e *Engine) grant(now time.Time, k *Call, cl *claim, token int64) {
	h := &k.Lease.own
	*h = hold{claim: cl, name: k.Name, token: token, occupied: true}
	h.leases, cl.hold = h.firstLease[:0], h
	e.occupied++
	if k.MaxHold > 0 {
		h.bound = &bound{length: k.MaxHold, endsAt: now.Add(k.MaxHold), timer: timer{owner: h}}
		e.setTimer(&h.bound.timer, h.bound.endsAt)
	}
	e.addLease(now, h, k)
}

func (e *Engine) addLease(now time.Time, h *hold, k *Call) {
	k.Lease.hold, k.Lease.since, k.Lease.limit = h, now, k.Limit
	h.leases = append(h.leases, k.Lease)
	e.finish(k, nil)
}

// Check ends a lease if its time is up, and returns why it has ended, if it has.
func (e *Engine) Check(now time.Time, l *Lease) error {
	e.checkHold(now, l.hold)
	return l.err
}

// checkHold ends a hold if its time is up. It does not rely on a timer, so it is right straight
// after the process was paused.
func (e *Engine) checkHold(now time.Time, h *hold) {
	switch cl := h.claim; {
	case h.lost != nil || len(h.leases) == 0:
	case !cl.local && !now.Before(cl.validUntil()):
		e.lapse(now, cl)
	case h.bound != nil && !now.Before(h.bound.endsAt):
		e.lose(now, h, fmt.Errorf("%w: held for the longest time allowed, %v", ErrLost, h.bound.length))
		// The holder may be stuck rather than dead, so it gets a TTL to stop.
		e.setTimer(&h.bound.timer, h.bound.endsAt.Add(cl.applied))
	}
}

func (h *hold) onTimer(e *Engine, now time.Time) {
	if h.lost == nil {
		e.checkHold(now, h)
	} else {
		e.retire(now, h.claim)
	}
}

// lose ends a hold with a cause that matches ErrLost.
func (e *Engine) lose(now time.Time, h *hold, cause error) {
	if e.invalidate(h, cause) {
		e.Effects.Notices = append(e.Effects.Notices, Notice{Kind: HoldLost, Name: h.name, Token: h.token, Err: cause})
		for _, l := range h.leases {
			if h.claim.surrendered { // The lease has ended, but its holder has yet to hear of the loss.
				l.err = nil
			}
			e.end(l, cause)
			e.emptyGate(now, l)
		}
	}
}

// invalidate notes that a hold is lost, and says whether that is news.
func (e *Engine) invalidate(h *hold, cause error) bool {
	e.stopBound(h)
	if h.lost != nil {
		return false
	}
	h.lost = cause
	return true
}

// vacate notes that Drain need no longer wait for a claim's holder.
func (e *Engine) vacate(cl *claim) {
	if h := cl.hold; h != nil && h.occupied {
		h.occupied = false
		e.occupied--
	}
}

func (e *Engine) stopBound(h *hold) {
	if h.bound != nil {
		e.stopTimer(&h.bound.timer)
	}
}

func (e *Engine) end(l *Lease, cause error) {
	if l.err == nil {
		l.err = cause
		e.Effects.End = append(e.Effects.End, l.Holder)
	}
}

// Unlock ends k.Lease, and releases the lock if that was its hold's last lease.
func (e *Engine) Unlock(now time.Time, k *Call) {
	l, h := k.Lease, k.Lease.hold
	e.register(k)
	switch {
	case e.phase >= closing:
		e.finish(k, ErrClosed)
		return
	case l.unlocked:
		e.finish(k, errUnlockedTwice)
		return
	}
	e.checkHold(now, h)
	l.unlocked = true
	e.end(l, ErrNotHeld)
	i := slices.Index(h.leases, l)
	h.leases = slices.Delete(h.leases, i, i+1)
	if len(h.leases) > 0 {
		e.finish(k, h.lost)
	} else {
		e.release(now, k, h)
	}
	e.leaveParents(now, l)
	e.emptyGate(now, l)
}

// release passes on or removes the claim of a hold that has no lease left.
func (e *Engine) release(now time.Time, k *Call, h *hold) {
	cl := h.claim
	e.stopBound(h)
	e.vacate(cl)
	cl.hold = nil
	if h.lost == nil && e.handOff(now, h) {
		e.finish(k, nil)
		return
	}
	if cl.state == claimHeld {
		e.retire(now, cl)
	} else {
		e.expedite(now, cl)
	}
	k.Err, k.began = h.lost, now
	if cl.state == claimGone {
		e.finish(k, k.Err)
		return
	}
	attach(k, cl)
	e.waitUntil(k, callReleasing, now.Add(e.config.Timeout))
}

func (e *Engine) onUnlockReply(now time.Time, k *Call, reply Reply) {
	switch l, h := k.Lease, k.Lease.hold; {
	case h.lost != nil:
		e.finish(k, h.lost)
	case reply.Err == nil && !reply.Found && !h.claim.surrendered && now.Before(h.claim.validUntil()):
		// The claim cannot have expired, so someone removed it, perhaps before the work was done.
		h.lost, l.err = ErrRemoved, nil
		e.end(l, ErrRemoved)
		e.Effects.Notices = append(e.Effects.Notices, Notice{Kind: HoldLost, Name: h.name, Token: h.token, Err: ErrRemoved})
		e.finish(k, ErrRemoved)
	default:
		e.finish(k, reply.Err)
	}
}

func (e *Engine) onUnlockTimeout(now time.Time, k *Call) {
	cl, err := k.claim, k.Err
	if err == nil {
		err = Blame(&cl.request.Ticket, k.began, now)
	}
	e.finish(k, err)
	e.markPending(cl)
}
