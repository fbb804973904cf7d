package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A violation is a broken rule. The simulator panics with it, and reports it with the seed.
type violation string

func require(ok bool, rule string) {
	if !ok {
		panic(violation(rule))
	}
}

// checkInvariants checks those of the invariants in doc.go that the engine's state alone shows.
// The simulator checks the others, as they are about requests and the store.
func (e *Engine) checkInvariants() {
	var claimsIn [claimGone]int
	occupied, refs, timers := 0, 0, 0
	for cl := range e.claims.all() {
		require(cl.state != claimGone, "invariant 2: a claim that is gone is still listed")
		e.checkClaim(cl)
		claimsIn[cl.state]++
		refs++
		if h := cl.hold; h != nil && h.lost == nil {
			checkGates(h)
		}
		occupied += count(cl.hold != nil && cl.hold.occupied)
		timers += count(cl.timer.isSet()) + count(cl.hold != nil && cl.hold.bound != nil && cl.hold.bound.timer.isSet())
	}
	require(claimsIn == e.claimsIn && occupied == e.occupied, "invariant 2: the counts of claims or holds are wrong")
	for k := range e.calls.all() {
		e.checkCall(k)
		refs += count(k.lock != nil)
		timers += count(k.timer.isSet())
	}
	for _, head := range e.beats {
		require(head.next != head, "invariant 7: a beat has outlived its timers")
		for t := head.next; t != head; t = t.next {
			timers--
		}
	}
	require(timers == len(e.timers)-len(e.beats), "invariant 7: a timer has outlived its owner")
	for _, lk := range e.locks {
		require(lk.refs > 0, "invariant 7: an idle name is in the table")
		refs -= int(lk.refs)
		checkQueue(&lk.queue)
		checkQueue(cmp.Or(lk.fallbackQueue, &localQueue{}))
		e.checkHolders(lk)
		checkLine(lk.line)
	}
	require(refs == 0, "invariant 7: a name in use is not in the table")
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}

func checkQueue(q *localQueue) {
	require(q.leader == nil || q.claim == nil, "invariant 1: a queue has a leader and a claim")
	require(q.leader != nil || q.claim != nil || q.followers.empty(), "invariant 1: followers have nobody to follow")
	require(q.leader == nil || q.leader.queue == q && q.leader.state >= callClearing && q.leader.state <= callPausing,
		"invariant 1: a leader is not contending")
	require(q.claim == nil || q.claim.queue == q && q.claim.state == claimHeld, "invariant 1: a queue's claim is not held")
}

func checkLine(l *line) {
	if l == nil {
		return
	}
	claims := slices.Collect(l.alert.all())
	require(len(claims) == l.alerts && l.alerts > 0, "invariant 11: no claim in a line is alert")
	claims = slices.AppendSeq(claims, l.parked.all())
	for i, cl := range claims {
		require(cl.state == claimWaiting && (i == 0 || cl.isBehind(claims[i-1])), "invariant 11: a line is not in the store's order")
	}
}

func (cl *claim) awaits(kind Kind) bool { return cl.request != nil && cl.request.Kind == kind }

func (e *Engine) checkClaim(cl *claim) {
	k := cl.call
	require(k == nil || k.claim == cl, "invariant 2: a claim's call has another claim")
	require(cl.inPending.list == nil || cl.state >= claimAbandoned, "invariant 2: a claim in use is to be removed")
	switch cl.state {
	case claimSending:
		require(k != nil && k.state == callAsking && cl.awaits(Acquire) && cl.hold == nil, "invariant 2: a sending claim")
	case claimWaiting:
		require(k != nil && cl.hold == nil && cl.Seq == 0, "invariant 2: a waiting claim")
	case claimHeld:
		require(k == nil && cl.hold != nil && len(cl.hold.leases) > 0 && cl.request == nil, "invariant 2: a held claim")
		require(cl.hold.lost == nil || cl.hold.bound != nil && cl.hold.bound.timer.isSet(), "invariant 5: a lost hold keeps its claim for ever")
	case claimAbandoned:
		require(cl.awaits(Acquire), "invariant 5: an abandoned claim waits for nothing")
	case claimRemoving:
		require(cl.awaits(Release) || cl.request == nil && cl.timer.isSet(), "invariant 5: a retired claim is not being removed")
		require(cl.hold == nil || cl.hold.lost != nil, "invariant 10: a valid hold's claim is being removed")
	}
	if (cl.state == claimWaiting || cl.state == claimHeld) && !cl.local {
		require(cl.timer.isSet() && cl.timer.at <= cl.validUntil().Sub(e.origin) || cl.renewal != nil && cl.timer.isSet(),
			"invariant 5: a claim in use is not being renewed")
	}
}

func (e *Engine) checkCall(k *Call) {
	cl, timed := k.claim, k.timer.isSet()
	require(cl == nil || cl.call == k, "invariant 2: a call's claim has another call")
	var waits bool
	switch k.state {
	case callReentering:
		g := k.Under[0].gate
		waits = k.inLine.list == &g.waiting && k.Under[0].err == nil && !g.admits(g.waiting.first().Limit)
	case callFollowing:
		waits = k.inLine.list == &k.queue.followers
	case callClearing:
		oldest := k.lock.pendingRemovals.first()
		waits = timed && k.inLine.list == &k.lock.clearing && oldest != nil && oldest.pendingSerial < k.serial && oldest.request != nil
	case callAsking:
		waits = timed && cl != nil && (cl.awaits(Acquire) || cl.awaits(Check))
	case callWatching:
		waits = cl != nil && cl.awaits(Watch)
	case callParked:
		waits = cl != nil && cl.request == nil && cl.isParked()
	case callPausing:
		waits = timed && (cl == nil || cl.request == nil)
	case callWithdrawing, callReleasing:
		waits = timed && cl != nil && cl.request != nil
	}
	if !waits {
		panic(violation(fmt.Sprintf("invariant 6: a call in state %d waits for nothing", k.state)))
	}
	require(k.queue == nil || k.state == callFollowing || k.queue.leader == k, "invariant 1: a call contends beside its queue's leader")
	if !k.GiveUp.IsZero() && k.state != callWithdrawing {
		require(timed && k.timer.at <= k.GiveUp.Add(e.config.Timeout).Sub(e.origin), "invariant 6: a call may outlast its limit")
	}
}

func (e *Engine) checkHolders(lk *lock) {
	var counts holderCounts
	contenders := 0
	for cl := range e.claims.all() {
		contenders += count(cl.lock == lk && cl.contends())
		if cl.lock == lk && cl.state == claimHeld {
			counts.add(cl, 1)
		}
	}
	require(contenders == int(lk.contenders), "invariant 2: the count of contenders is wrong")
	require(counts == lk.holders, "invariant 8: the counts of holders are wrong")
	// Two grants of the store's can overlap if one was forced, which the client cannot know.
	require(counts.local == 0 || counts.exclusive == 0 || counts.all == 1, "invariant 8: a local holder overlaps with another")
}

// checkGates checks that two leases of a hold are both shared, unless one is under the other.
func checkGates(h *hold) {
	for i, a := range h.leases {
		for _, b := range h.leases[:i] {
			require(a.isUnder(b) || b.isUnder(a) || a.limit > 1 && b.limit > 1, "invariant 8: re-entries overlap")
		}
	}
}

func (l *Lease) isUnder(outer *Lease) bool {
	for l != nil && l != outer {
		l = l.parent
	}
	return l != nil
}

// A lapsedClaim is how a claim stood at the start of a step that began after its validity had ended.
type lapsedClaim struct {
	claim  *claim
	state  claimState
	from   time.Time
	hold   *hold
	leases int
}

func describe(cl *claim) lapsedClaim {
	l := lapsedClaim{claim: cl, state: cl.state, from: cl.from, hold: cl.hold}
	if cl.hold != nil {
		l.leases = len(cl.hold.leases)
	}
	return l
}

func (e *Engine) appendLapsed(lapsed []lapsedClaim, now time.Time) []lapsedClaim {
	for cl := range e.claims.all() {
		if (cl.state == claimWaiting || cl.state == claimHeld) && !cl.local && now.Sub(cl.from) >= cl.applied*9/10 {
			lapsed = append(lapsed, describe(cl))
		}
	}
	return lapsed
}

// check requires that the step has retired the claim or left it alone. A hold that was lost
// before can still be unlocked.
func (l lapsedClaim) check() {
	after := describe(l.claim)
	if after.leases < l.leases {
		after.leases = l.leases
	}
	require(l.claim.state > claimHeld || after == l, "invariant 4: a claim that had lapsed was used")
}
