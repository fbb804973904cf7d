package engine

import (
	"errors"
	"time"
)

// outageProof is for how long a call's own requests must go on failing before it takes the store
// for unavailable. One broken connection fails a request or two, and is replaced sooner.
const outageProof = 200 * time.Millisecond

// considerFallback follows a failed attempt of a call that may take a local lease. Such a lease
// can overlap with other clients', so it needs evidence against the store itself. The call's own
// failures count beside the store's health, since only the part that has its name may be down.
func (e *Engine) considerFallback(now time.Time, k *Call, sent time.Time) {
	evidence := e.isNewEvidence(now, k, sent)
	if evidence && k.failingSince.IsZero() {
		k.failingSince = now
	}
	provenAt := k.failingSince.Add(min(outageProof, e.config.Timeout/2))
	proven := e.config.Down(now) || evidence && !now.Before(provenAt)
	provable := now.Before(provenAt) && (k.GiveUp.IsZero() || provenAt.Before(k.GiveUp.Add(e.config.Timeout)))

	switch {
	case proven && k.lock.holders.admits(k.Limit):
		e.fallBack(now, k)
	case proven: // Another holder of this client's is in the way.
		k.failure = nil
		e.tellFollowers(k.queue, nil)
		e.retryOrFail(now, k, ErrLocked)
	case provable: // Even a call whose wait is over goes on until it knows, and its followers wait with it.
		e.waitUntil(k, callPausing, earlier(now.Add(e.config.Backoff(k.failures)), provenAt))
	default:
		e.tellFollowers(k.queue, k.failure)
		e.retryOrFail(now, k, k.failure)
	}
}

// isNewEvidence says whether the failure of a request, which was sent at the given time, tells
// against the store. It does not if the attempt's end left the store little time to answer. Nor
// does it if the request was in flight at the call's first failure, since one broken connection
// may then have caused both.
func (e *Engine) isNewEvidence(now time.Time, k *Call, sent time.Time) bool {
	cutShort := !now.Before(e.dueAt(&k.timer)) && now.Sub(sent) < e.config.Timeout*3/4
	return !errors.Is(k.failure, ErrOverloaded) && !cutShort && !sent.Before(k.failingSince)
}

// fallBack grants k a local claim.
func (e *Engine) fallBack(now time.Time, k *Call) {
	if k.claim != nil {
		e.retire(now, k.claim)
	}
	cl := e.newClaim(now, k, claimHeld)
	cl.local, cl.applied, k.Outage = true, k.TTL, InOutage(k.failure)
	e.win(now, k, cl)
}
