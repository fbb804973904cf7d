package engine

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// A simCaller is a goroutine of the user's: it takes one lease, uses it and unlocks it.
type simCaller struct {
	*simClient
	call  Call
	lease Lease
	began time.Duration
	depth int // of its re-entry; the caller at depth 0 is followed by another

	unlocking, working, ended bool
}

// callLater starts a caller, while the run and the client still take new calls.
func (c *simClient) callLater() {
	if c.active() && c.engine.phase < closing {
		c.acquireAfter(time.Millisecond+c.upTo(c.work), pick(c.sim, c.names...), nil)
	}
}

// acquireAfter starts a call, under outer's lease if that is set.
func (c *simClient) acquireAfter(delay time.Duration, name string, outer *simCaller) {
	c.stepAfter(delay, "acquire", func(now time.Time) {
		u := &simCaller{simClient: c, began: c.elapsed}
		u.lease.Holder = u
		u.call = Call{Caller: u, Lease: &u.lease, Name: name, Key: name, Options: c.newOptions(now)}
		if outer != nil {
			u.depth = outer.depth + 1
			for l := &outer.lease; l != nil; l = l.parent {
				u.call.Under = append(u.call.Under, l)
			}
		}
		if c.chance(0.2) {
			wait := c.upTo(pick(c.sim, c.latency, c.work, time.Second))
			u.call.Deadline = now.Add(wait)
			c.stepAfter(wait, "cancel", u.cancel)
		}
		c.engine.Acquire(now, &u.call)
	})
}

func (c *simClient) newOptions(now time.Time) Options {
	o := Options{Limit: 1, TTL: time.Second}
	if c.chance(c.plain) {
		return o
	}
	o.Limit = pick(c.sim, 1, 1, 1, 2, backend.Unlimited, backend.Unlimited)
	o.TTL = pick(c.sim, time.Second, time.Second, 400*time.Millisecond)
	o.Fair, o.Fallback = c.chance(0.2), c.chance(0.2)
	if c.chance(0.1) {
		o.Value = []byte("value")
	}
	if c.chance(0.1) {
		o.MaxHold = 1 + c.upTo(2*c.work)
	}
	if c.chance(0.4) {
		wait := pick(c.sim, 0, c.upTo(c.work), c.upTo(time.Second))
		o.GiveUp, o.Try = now.Add(wait), wait == 0
	}
	return o
}

func (u *simCaller) cancel(now time.Time) {
	if !u.unlocking {
		u.engine.Cancel(now, &u.call, context.Canceled)
		require(u.call.state == callDone || u.call.state == callWithdrawing, "invariant 6: a call goes on after its context has ended")
	}
}

func (u *simCaller) End() {
	u.ended = true
	if errors.Is(u.lease.err, ErrLost) {
		u.tally[losses]++
	}
}

func (u *simCaller) Wake() {
	switch err := u.call.Err; {
	case !u.unlocking && err == nil:
		u.onGrant()
		return
	case errors.Is(err, ErrOverloaded):
		u.tally[overloads]++
	case errors.Is(err, ErrLocked):
		require(u.call.Overdue(u.clock()), "invariant 6: a call gave up early")
	}
	if u.depth == 0 {
		u.callLater()
	}
}

func (u *simCaller) onGrant() {
	u.checkGrant()
	u.holders = append(u.holders, u)
	length := u.upTo(u.work)
	if u.chance(0.005) {
		length = u.upTo(3 * time.Second)
	}
	if u.chance(0.3) {
		u.stepAfter(0, "begin work", func(time.Time) { u.working = !u.unlocking && u.engine.BeginWork(&u.lease) })
	}
	for u.depth < 2 && u.chance(0.1) {
		u.acquireAfter(u.upTo(length), u.call.Key, u)
	}
	if u.driver != nil {
		u.driver.onGrant(u)
	} else if u.chance(0.05) {
		u.stepAfter(u.upTo(length), "write", u.write)
	}
	if u.depth == 0 && u.call.Limit == 1 && u.chance(0.1) {
		u.stepAfter(length, "record", u.record)
	} else {
		u.stepAfter(length, "unlock", u.unlock)
	}
}

// record ends a hold as Once does, with a write that may also release the claim.
func (u *simCaller) record(now time.Time) {
	if u.lease.Local() || !u.engine.Surrender(now, &u.lease) {
		u.stepAfter(0, "unlock", u.unlock)
		return
	}
	u.tally[surrenders]++
	cl, _ := u.engine.BeginWrite(&u.lease)
	if u.driver != nil {
		u.driver.record(u, cl)
		return
	}
	h, outcome := u.lease.hold, pick(u.sim, Released, Released, Unchanged)
	u.carry(func() Reply {
		held := u.store.table.Check(cl.Name, cl.ID, u.now()).Seq == cl.Seq
		if held && outcome == Released {
			for _, other := range u.holders {
				require(other.lease.hold.claim != h.claim || other.ended, "invariant 10: a write releases a claim under a lease")
			}
			u.store.table.Remove(cl.Name, cl.ID, u.now())
		}
		return Reply{Found: held}
	}, func(delay time.Duration, reply Reply) {
		u.stepAfter(delay, "end record", func(now time.Time) { u.endWrite(now, outcome, reply) })
		u.stepAfter(delay+u.upTo(u.work), "unlock", u.unlock)
	})
}

func (u *simCaller) unlock(now time.Time) {
	if u.chance(0.3) && u.engine.Check(now, &u.lease) == nil {
		require(u.valid(), "exclusion: Check passes a lease whose time is up")
	}
	if u.working {
		u.working = false
		_ = u.engine.EndWork(now, &u.lease)
	}
	u.holders = slices.DeleteFunc(u.holders, func(other *simCaller) bool { return other == u })
	u.unlocking, u.call = true, Call{Caller: u, Lease: &u.lease, Key: u.call.Key}
	valid := u.valid()
	u.engine.Unlock(now, &u.call)
	require(valid || errors.Is(u.call.Err, ErrLost) || errors.Is(u.call.Err, ErrClosed), "exclusion: Unlock does not report a loss")
}

// write is a SetValue, or a Remember, which changes nothing in the claim.
func (u *simCaller) write(time.Time) {
	cl, err := u.engine.BeginWrite(&u.lease)
	if err != nil {
		return
	}
	outcome, h := pick(u.sim, Changed, Unchanged), u.lease.hold
	if outcome == Changed {
		cl.Value = []byte("changed")
	}
	u.carry(func() Reply {
		held := u.store.table.SetValue(cl.Name, cl.ID, cl.Seq, cl.Value, cl.Since, u.now())
		require(!held || h.claim.hold == nil || h.claim.hold == h, "invariant 9: a write has landed on the next holder's claim")
		return Reply{Found: held}
	}, func(delay time.Duration, reply Reply) {
		u.stepAfter(delay, "end write", func(now time.Time) { u.endWrite(now, outcome, reply) })
	})
}

func (u *simCaller) endWrite(now time.Time, outcome WriteOutcome, reply Reply) {
	if reply.Err != nil {
		outcome = Changed
	} else if !reply.Found {
		outcome = Refused
	}
	u.engine.EndWrite(now, &u.lease, outcome)
}

// valid says whether the caller may believe that it holds its lock, by promises 10 and 13.
func (u *simCaller) valid() bool {
	h, now := u.lease.hold, u.clock()
	return h.lost == nil && (h.claim.local || now.Before(h.claim.validUntil())) && (h.bound == nil || now.Before(h.bound.endsAt))
}

// counts says whether other clients must respect the caller's lease.
func (u *simCaller) counts() bool {
	surrendered := u.ended && u.lease.hold.claim.surrendered
	return u.valid() && !u.lease.Local() && !surrendered && (!u.force || !u.store.forced[u.lease.hold.claim.ID])
}

// checkHolders checks that the store has the grant of each lease that counts, on any client.
func (s *sim) checkHolders() {
	for _, u := range s.holders {
		if cl := u.lease.hold.claim; u.counts() && u.driver != nil {
			require(u.driver.isGranted(cl), "exclusion: a lease is valid, but one of its stores does not have its grant")
		} else if u.counts() {
			require(s.store.standing(cl).Seq == cl.Seq, "exclusion: a lease is valid, but the store does not have its grant")
		}
	}
}

func (u *simCaller) checkGrant() {
	l, k, cl := &u.lease, &u.call, u.lease.hold.claim
	require(u.valid(), "invariant 4: a lease is granted after its time")
	require(u.engine.phase == open || l.parent != nil && u.engine.phase == draining, "close: a closing client grants a lease")
	if l.parent != nil {
		u.tally[reentries]++
		return
	}
	u.tally[grants]++
	require(cl.TTL == k.TTL && cl.Limit == k.Limit && bytes.Equal(cl.Value, k.Value), "invariant 9: a claim is not as its holder asked")
	if l.Local() {
		u.tally[fallbacks]++
		require(k.Fallback && (u.storeCanFail() || u.driver != nil), "fallback: a local lease, though the store answers")
	}
	if !u.counts() {
		return
	}

	var others []*hold
	for _, other := range u.holders {
		if h := other.lease.hold; h.name == k.Name && other.counts() && !slices.Contains(others, h) {
			require(k.Limit > 1 && h.claim.Limit > 1, "exclusion: two holders")
			others = append(others, h)
		}
	}
	largest := k.Limit
	for _, h := range others {
		largest = max(largest, h.claim.Limit)
	}
	require(len(others) < largest, "exclusion: more holders than permits")
	require(k.Limit > 1 || l.Token() > u.tokens[k.Name], "tokens: an exclusive holder's is not the highest")
	u.tokens[k.Name] = max(u.tokens[k.Name], l.Token())

	handedOff := l.Token()&maxHandOffs != 0
	u.tally[handOffs] += int64(count(handedOff))
	for _, e := range u.store.table.Entries(k.Name, u.now()) {
		queued, fair := u.store.fairAt[e.ID]
		require(handedOff || !fair || u.driver != nil && u.driver.apart || e.Granted || queued >= u.began, "fairness: a call has passed a Fair one that was queued before it began")
		require(e.ID != cl.ID || bytes.Equal(e.Value, k.Value), "invariant 9: the store has another holder's value")
	}
}
