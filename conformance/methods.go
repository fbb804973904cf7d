package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// These cases call a driver directly, so a failure names the method at fault. The client
// hides some of their faults, as it does not send what they send until a race makes it.
var methods = []testCase{
	{name: "Acquire_reports_each_claim", run: acquireReportsEachClaim},
	{name: "Acquire_keeps_the_order", run: acquireKeepsTheOrder},
	{name: "Acquire_never_ties", run: concurrentAcquiresNeverTie},
	{name: "Ahead_counts_the_waiters", run: aheadCountsTheWaiters},
	{name: "Check_finds_the_claim_that_is_gone", run: checkFindsTheGone},
	{name: "Renew_finds_the_claim_that_is_gone", run: renewFindsTheGone},
	{name: "Renew_needs_the_Seq", run: renewNeedsTheSeq},
	{name: "Release_finds_the_claim_that_is_gone", run: releaseFindsTheGone},
	{name: "Release_of_a_made_up_claim_changes_nothing", run: releaseOfAMadeUpClaim},
	{name: "SetValue_needs_the_Seq", run: setValueNeedsTheSeq},
	{name: "Remember_needs_the_Seq", run: rememberNeedsTheSeq},
	{name: "RememberAll_stores_each_by_itself", run: resultsAreStoredEachByItself},
	{name: "Forget_needs_the_Seq", run: forgetNeedsTheSeq},
	{name: "NoResult_is_never_wrong", run: noResultIsNeverWrong},
	{name: "Acquire_keeps_the_rule_in_a_crowd", run: aCrowdKeepsTheGrantRule},
	{name: "Acquire_keeps_the_rule_with_claims_Behind", run: aBatchWithClaimsBehindKeepsTheGrantRule},
	{name: "Check_keeps_the_order_of_a_long_queue", run: aLongQueueGoesInOrder},
	{name: "Wait_grants_no_claim_that_is_gone", run: aRemovedWaiterIsNotGranted},
	{name: "Disconnect_keeps_the_claims", run: disconnectKeepsTheClaims},
}

// modes are the limits of an exclusive claim, a permit and a shared claim.
var modes = []int{1, 2, backend.Unlimited}

func acquireReportsEachClaim(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	a.hold("held", 1)
	a.hold("tried", 1)
	a.hold("read", backend.Unlimited)
	tried := newClaim("tried", 1)
	tried.NoWait = true
	states := b.acquire([]backend.Claim{newClaim("held", 1), newClaim("free", 1), tried, newClaim("read", backend.Unlimited)})
	if states[2] == backend.Waiting { // a driver may queue it all the same
		states[2] = backend.Absent
	}
	b.gave("Acquire of a held, a free, a tried and a shared lock", describe(states...),
		describe(backend.Waiting, backend.Granted, backend.Absent, backend.Granted))
}

// threeClaims makes one batch of claims on the names 0, 1 and 2.
func (d *driver) threeClaims(limit int, want backend.State) []backend.Claim {
	var claims []backend.Claim
	for i := range 3 {
		claims = append(claims, newClaim(fmt.Sprint(limit, "/", i), limit))
	}
	d.gave("Acquire", describe(d.acquire(claims)...), describe(want, want, want))
	return claims
}

func checkFindsTheGone(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	for _, limit := range modes {
		var holders []backend.Claim
		for i := range 3 {
			holders = append(holders, a.hold(fmt.Sprint(limit, "/", i), 1))
		}
		waiters := b.threeClaims(limit, backend.Waiting)
		a.force(waiters[1])
		a.release(holders[1:]...)
		b.checkUntil("Check of a claim that waits, one that was removed and one whose turn has come",
			waiters, backend.Waiting, backend.Absent, backend.Granted)
	}
}

func renewFindsTheGone(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	for _, limit := range modes {
		claims := a.threeClaims(limit, backend.Granted)
		b.force(claims[1])
		next := b.hold(claims[1].Name, 1)
		a.gave("Renew of three claims, the second of which was removed,", fmt.Sprint(a.renew(claims...)), "[true false true]")
		queue := b.inspect(next.Name)
		t.expect(len(queue) == 1 && queue[0].ID == next.ID, "Renew brought back a claim that was removed")
	}
}

func releaseFindsTheGone(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	for _, limit := range modes {
		claims := a.threeClaims(limit, backend.Granted)
		b.force(claims[1])
		next := b.hold(claims[1].Name, 1)
		a.gave("Release of three claims, the second of which was removed,", fmt.Sprint(a.release(claims...)), "[true false true]")
		a.release(claims...) // which is safe to repeat
		t.expect(b.renew(next)[0], "Release removed another client's claim")
		t.expect(len(b.inspect(claims[0].Name))+len(b.inspect(claims[2].Name)) == 0, "Release left a claim behind")
	}
}

// releaseOfAMadeUpClaim sends what a client does to see whether the store answers.
func releaseOfAMadeUpClaim(t *trial) {
	a := t.openDriver()
	madeUp := func(name string) backend.Claim {
		return backend.Claim{Name: name, Details: backend.Details{ID: newClaim(name, 1).ID}}
	}
	t.expect(!a.release(madeUp("\x00p"))[0], "Release found a made-up claim on a free name")
	t.noResidue()

	held := a.hold("x", 1)
	t.expect(!a.release(madeUp("x"))[0], "Release found a made-up claim on a held name")
	t.expect(a.renew(held)[0], "Release of a made-up claim removed the holder's")
}

// disconnectKeepsTheClaims ends a Conn as a client does that must leave claims to expire.
func disconnectKeepsTheClaims(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	var claims []backend.Claim
	for _, limit := range modes {
		claims = append(claims, a.hold(fmt.Sprint(limit), limit))
	}
	method := "Disconnect"
	if d, ok := a.conn.(backend.Disconnecter); ok {
		a.ended = true
		a.ok(method, d.Disconnect(t.within(timeout)))
	} else if method = "Close"; !a.conn.Info().Sessions { // With sessions, the client puts Close off.
		a.ended = true
		a.ok(method, a.conn.Close(t.within(timeout)))
	}
	t.sleep(100 * time.Millisecond) // in which a store would act on the end of a connection
	for _, cl := range claims {
		queue := b.inspect(cl.Name)
		t.expect(len(queue) == 1 && queue[0].ID == cl.ID && queue[0].Granted, "%s did not keep a granted claim", method)
		b.gave("Acquire behind a claim that was left", describe(b.acquire([]backend.Claim{newClaim(cl.Name, 1)})...), describe(backend.Waiting))
	}
}

// wrongSeqs returns copies of a granted claim with the numbers of other grants.
func wrongSeqs(cl backend.Claim) []backend.Claim {
	later, earlier := cl, cl
	later.Seq, earlier.Seq = cl.Seq+1, cl.Seq-1
	return slices.DeleteFunc([]backend.Claim{later, earlier}, func(cl backend.Claim) bool { return cl.Seq == 0 })
}

func renewNeedsTheSeq(t *trial) {
	a := t.openDriver()
	for _, limit := range modes {
		held := a.hold(fmt.Sprint(limit), limit)
		for _, wrong := range wrongSeqs(held) {
			t.expect(!a.renew(wrong)[0], "Renew confirmed the grant %d, but the claim has %d", wrong.Seq, held.Seq)
		}
		t.expect(a.renew(held)[0], "Renew did not confirm a grant")
	}
}

// holderThatIsNotFirstIsTold has a client believe that a claim was granted when it is
// behind a holder, as after a stale read. Renewal must not confirm that.
func holderThatIsNotFirstIsTold(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	for _, limit := range modes {
		held := a.hold(fmt.Sprint(limit), 1)
		behind := []backend.Claim{newClaim(held.Name, limit)}
		b.gave("Acquire of a held lock", describe(b.acquire(behind)...), describe(backend.Waiting))
		t.expect(b.renew(behind...)[0], "Renew did not keep a waiting claim alive")
		// Many stores number a claim when it is queued. Inspect may give that number, and
		// otherwise it is probably close to the holder's.
		guesses := []int64{held.Seq, held.Seq + 1, held.Seq + 2, held.Seq + 3}
		for _, e := range a.inspect(held.Name) {
			guesses = append(guesses, max(e.Seq, 1))
		}
		for _, behind[0].Seq = range guesses {
			t.expect(!b.renew(behind...)[0], "Renew confirmed the grant %d of a claim that is behind the holder of %d", behind[0].Seq, held.Seq)
		}
		t.expect(a.renew(held)[0], "Renew did not confirm the grant of the claim that is first")
	}
}

func setValueNeedsTheSeq(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	for _, limit := range modes {
		held := a.hold(fmt.Sprint(limit), limit)
		t.expect(a.setValue(held, "right"), "SetValue says that a holder does not hold")
		for _, wrong := range wrongSeqs(held) {
			t.expect(!a.setValue(wrong, "wrong"), "SetValue took the Seq %d for the grant %d", wrong.Seq, held.Seq)
		}
		queue := a.inspect(held.Name)
		t.expect(len(queue) == 1, "after SetValue the queue has %d claims", len(queue))
		b.gave("Inspect after SetValue with the wrong Seq", string(queue[0].Value), "right")
		b.force(held)
		t.expect(!a.setValue(held, "late") && len(b.inspect(held.Name)) == 0, "SetValue wrote to a claim that was removed")
	}
}

func rememberNeedsTheSeq(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	held := a.hold("k", 1)
	for _, wrong := range wrongSeqs(held) {
		t.expect(!a.remember(wrong, "wrong"), "Remember took the Seq %d for the grant %d", wrong.Seq, held.Seq)
	}
	b.gave("Recall after Remember with the wrong Seq", b.recall("k"), "nothing")
	t.expect(a.remember(held, "right"), "Remember says that a holder does not hold")
	b.gave("Recall after Remember", b.recall("k"), "right")
	b.force(held)
	t.expect(!a.remember(held, "late"), "Remember says that a claim which was removed still holds")
	b.gave("Recall after a removed claim's Remember", b.recall("k"), "right")
}
