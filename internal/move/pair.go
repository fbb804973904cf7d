package move

import (
	"cmp"
	"time"

	"github.com/anylock/anylock/backend"
)

// A pair is what a "during" client knows as one claim: a claim in each store, with the same ID.
type pair struct {
	legs [2]leg // by side
	seq  int64  // that the client was last told of, if the pair has been granted

	busy     bool          // an Acquire or a Check is in progress
	entering chan struct{} // closed when the new store has answered the Acquire; nil unless that is in flight
	// broken is set once the pair cannot be granted, because one of its claims is missing or has lapsed,
	// or its Release has begun.
	broken  bool
	refused bool // the client has been given a refusal as the answer to its Acquire
	missing bool // a Release did not find one of them
}

// A leg is one of the two claims.
type leg struct {
	backend.Claim // with its own Ref and Seq

	sent    bool // it has been given to Acquire
	placed  bool // it may be in the store
	refused bool // the store refused its Acquire
	// recording is set once a RememberAll, which may have released it, has been sent.
	recording bool
	noResult  bool // as in backend.Standing

	applied time.Duration // the TTL that the store applies; 0 until it has answered
	from    time.Time     // the store keeps the claim until at least from + applied
}

func newPair(cl backend.Claim) *pair {
	p := &pair{legs: [2]leg{{Claim: cl}, {Claim: cl}}}
	p.legs[newSide].Behind = false // It has had its wait in the old store.
	return p
}

// validFor is the part of a TTL for which a client trusts a claim.
func validFor(ttl time.Duration) time.Duration { return ttl * 9 / 10 }

func (l *leg) validUntil() time.Time { return l.from.Add(validFor(l.applied)) }

// validity describes the pair as one claim. That has the shorter TTL, so that it is renewed often enough
// for both, and is valid until the earlier of their ends.
func (p *pair) validity() (from time.Time, ttl time.Duration) {
	var until time.Time
	for i := range p.legs {
		if l := &p.legs[i]; l.placed && l.applied > 0 {
			if until.IsZero() || l.validUntil().Before(until) {
				until = l.validUntil()
			}
			ttl = min(cmp.Or(ttl, l.applied), l.applied)
		}
	}
	return until.Add(-validFor(ttl)), ttl
}

// checkTime breaks a pair that has not been valid without a break, before any answer extends it. The
// client does so too, but knows nothing of a claim whose Check it has stopped waiting for.
func (p *pair) checkTime(now time.Time) {
	if from, ttl := p.validity(); ttl > 0 && !now.Before(from.Add(validFor(ttl))) {
		p.broken = true
	}
}

// onAcquired takes a store's answer to an Acquire that was sent at the given time.
func (p *pair) onAcquired(l *leg, sent time.Time, s backend.Standing) {
	l.applied, l.from, l.placed = cmp.Or(s.TTL, l.TTL), sent, s.State != backend.Absent
	if !s.From.IsZero() {
		l.from = s.From
	}
	p.onStanding(l, s)
}

// onStanding takes a store's answer to a Check.
func (p *pair) onStanding(l *leg, s backend.Standing) {
	l.Ref, l.Seq, l.noResult = cmp.Or(s.Ref, l.Ref), 0, s.NoResult
	if s.State == backend.Granted {
		l.Seq = s.Seq
	}
	// As in the client, a grant is valid from its own request, whatever was renewed while it waited.
	if !s.From.IsZero() && (s.State == backend.Granted || s.From.After(l.from)) {
		l.from = s.From
	}
	p.broken = p.broken || s.State == backend.Absent
}

// onRenewed takes a store's answer to a renewal of the claim as it was when that was sent.
func (p *pair) onRenewed(l *leg, asked backend.Claim, sent time.Time, r backend.Renewal) {
	if !r.From.IsZero() {
		sent = r.From
	}
	switch {
	case asked.Seq != l.Seq || !l.placed: // An answer about its wait says nothing of its grant.
	case !r.Alive:
		p.broken = true
	case sent.After(l.from):
		l.from = sent
	}
}
