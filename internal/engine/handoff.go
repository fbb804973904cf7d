package engine

import (
	"bytes"
	"time"
)

// A client that is granted a lock may pass it among its own callers for one turn, with no round
// trip. A token is the store's sequence number followed by TurnBits bits that count those
// hand-offs, so tokens still rise.
const (
	TurnBits    = 8
	maxHandOffs = 1<<TurnBits - 1
	turnLength  = 10 * time.Millisecond
)

// A localQueue holds one name's plain exclusive calls. Only its leader contends in the store, and
// the followers cost the store nothing. A queue in use has a leader or a claim, and never both.
type localQueue struct {
	leader    *Call
	claim     *claim // which was granted to an earlier leader
	followers list[Call]
	turnEnds  time.Time // of claim; zero once it must not be handed off

	answered bool    // an attempt of the leader's has ended
	failure  error   // of the last attempt, unless the store answered it
	overdue  []*Call // followers whose time is up, and which wait for answered; some may have left
	outage   error   // why claim is local, if it is
}

func (e *Engine) joinQueue(now time.Time, k *Call) {
	q := &k.lock.queue
	if k.Fallback {
		if k.lock.fallbackQueue == nil {
			k.lock.fallbackQueue = &localQueue{}
		}
		q = k.lock.fallbackQueue
	}
	k.queue = q
	if q.leader == nil && q.claim == nil {
		q.leader = k
		e.attempt(now, k)
		return
	}
	k.serial = e.nextSerial()
	q.followers.push(&k.inLine, k)
	e.waitUntil(k, callFollowing, k.GiveUp)
	if k.Overdue(now) {
		e.onFollowerOverdue(now, k)
	}
}

// onFollowerOverdue lets a follower whose time is up share the leader's attempt, so that it does
// not report a silent store as a busy lock.
func (e *Engine) onFollowerOverdue(now time.Time, k *Call) {
	switch q, end := k.queue, e.attemptEnd(k, now); {
	case q.answered:
		e.finish(k, q.verdict())
	case now.Before(end):
		q.overdue = append(q.overdue, k)
		e.waitUntil(k, callFollowing, end)
	case q.leader.awaited() != nil && !e.config.Down(now):
		e.finish(k, Blame(&q.leader.awaited().Ticket, k.GiveUp, now))
	default:
		e.finish(k, ErrNoAnswer)
	}
}

// verdict is the result of a follower whose time is up.
func (q *localQueue) verdict() error {
	if q.failure != nil {
		return q.failure
	}
	return ErrLocked
}

// tellFollowers passes on the outcome of a leader's attempt. q is nil for a call without a queue.
func (e *Engine) tellFollowers(q *localQueue, failure error) {
	if q == nil {
		return
	}
	q.answered, q.failure = true, failure
	for _, k := range q.overdue {
		if k.state == callFollowing {
			e.finish(k, q.verdict())
		}
	}
	q.overdue = nil
}

func (e *Engine) beginTurn(now time.Time, q *localQueue, cl *claim) {
	q.outage = q.leader.Outage
	q.leader, q.claim, cl.queue, q.turnEnds = nil, cl, q, now.Add(turnLength)
	e.tellFollowers(q, nil)
}

// nextCompatible returns the first follower, if cl would serve it as well as a claim of its own.
func (q *localQueue) nextCompatible(cl *claim) *Call {
	if k := q.followers.first(); k != nil && k.TTL == cl.TTL && bytes.Equal(k.Value, cl.Value) {
		return k
	}
	return nil
}

// handOff gives the claim of a valid hold that has just been unlocked to the first follower, if
// the turn allows.
func (e *Engine) handOff(now time.Time, h *hold) bool {
	cl, q, token := h.claim, h.claim.queue, h.token+1
	if q == nil {
		return false
	}
	k := q.nextCompatible(cl)
	switch {
	case k == nil, cl.surrendered:
		return false
	case cl.local && e.config.Down(now):
		token, k.Outage = 0, q.outage
	case cl.local, token&maxHandOffs == 0, now.After(q.turnEnds), cl.writes > 0:
		return false
	}
	e.grant(now, k, cl, token)
	return true
}

// transferClaim passes the lead and the claim of a leader that gives up to the first follower, so
// that the client keeps its place in the store. A follower that came after the claim was made does
// not get it, because it could then pass a Fair call that was queued before it began.
func (e *Engine) transferClaim(now time.Time, q *localQueue, cl *claim) bool {
	if cl == nil || cl.NoWait {
		return false
	}
	k := q.nextCompatible(cl)
	if k == nil || k.serial > cl.serial {
		return false
	}
	detach(cl)
	attach(k, cl)
	k.inLine.unlink()
	q.leader, k.contended = k, q.leader.contended
	switch {
	case cl.request == nil:
		e.attempt(now, k)
	case cl.request.Kind == Watch:
		e.waitUntil(k, callWatching, k.GiveUp)
	default:
		e.beginAttempt(now, k)
	}
	return true
}

// passLead makes the first follower the leader, if there is one.
func (e *Engine) passLead(now time.Time, q *localQueue) {
	k := q.followers.first()
	if k == nil {
		*q = localQueue{}
		return
	}
	k.inLine.unlink()
	k.contended = q.answered && q.failure == nil
	q.leader, q.answered = k, false
	e.attempt(now, k)
}
