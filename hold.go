package anylock

import (
	"fmt"
	"slices"
	"time"
)

// A hold is one caller's possession of a granted claim: a lease and its
// re-entries, all with one token. Client.mu guards it.
type hold struct {
	claim  *claim
	name   string
	token  int64
	leases []*Lease // those not yet unlocked
	lost   error    // why it ended before they were, if it did

	bound *bound // nil without WithMaxHold
}

type bound struct {
	length time.Duration
	endsAt time.Time
	timer  *time.Timer
}

// grant gives k a new hold on the claim.
func (cl *claim) grant(k *call, token int64, now time.Time) *Lease {
	h := &hold{claim: cl, name: k.name, token: token}
	cl.hold = h
	if cl.local {
		cl.client.tellFallback(k)
	}
	if k.maxHold > 0 {
		h.bound = &bound{length: k.maxHold, endsAt: now.Add(k.maxHold)}
		h.bound.timer = time.AfterFunc(k.maxHold, func() {
			cl.client.mu.Lock()
			defer cl.client.unlockAndTell()
			_ = h.check(time.Now())
		})
	}
	return h.newLease(k, nil)
}

// check ends the hold if its time is up, and returns why it is lost, if it is.
// It reads no timer, so it is right straight after the process was paused.
func (h *hold) check(now time.Time) error {
	cl := h.claim
	switch {
	case h.lost != nil || len(h.leases) == 0:
	case !cl.local && !now.Before(cl.validUntil()):
		cl.client.lapse(cl)
	case h.bound != nil && !now.Before(h.bound.endsAt):
		h.lose(fmt.Errorf("%w: held for the longest time allowed, %v", ErrLost, h.bound.length))
		// The holder may be stuck rather than dead: give it a TTL to stop.
		h.bound.timer = time.AfterFunc(h.bound.endsAt.Add(cl.applied).Sub(now), func() {
			cl.client.mu.Lock()
			defer cl.client.mu.Unlock()
			cl.client.retire(cl, time.Time{})
			cl.client.startRemoval(cl)
		})
	}
	return h.lost
}

// lose ends the hold with a cause that matches ErrLost.
func (h *hold) lose(cause error) {
	h.stopTimer()
	if h.lost != nil {
		return
	}
	c := h.claim.client
	h.lost = cause
	h.endLeases(c.fail("hold", h.name, cause))
	c.news = append(c.news, func() {
		c.log.Warn("anylock: lock lost", "backend", c.info.Name, "name", h.name, "token", h.token, "error", cause)
	})
}

// abandon notes that Close has released the lock under the hold.
func (h *hold) abandon() {
	h.stopTimer()
	if h.lost == nil {
		h.lost = fmt.Errorf("%w: %w", ErrLost, ErrClosed)
	}
}

func (h *hold) endLeases(cause error) {
	for _, l := range h.leases {
		l.end(cause)
	}
}

func (h *hold) stopTimer() {
	if h.bound != nil {
		h.bound.timer.Stop()
	}
}

// unlock ends one of c's leases, and releases the lock if it was the last.
func (c *Client) unlock(l *Lease) error {
	now := time.Now()
	h, cl := l.hold, l.hold.claim

	c.mu.Lock()
	if c.closed || l.unlocked {
		defer c.mu.Unlock()
		if c.closed {
			return ErrClosed
		}
		return ErrNotHeld
	}
	lost := h.check(now)
	l.unlocked = true
	l.end(ErrNotHeld)
	l.leave()
	i := slices.Index(h.leases, l)
	if h.leases = slices.Delete(h.leases, i, i+1); len(h.leases) > 0 {
		c.unlockAndTell()
		return lost
	}

	h.stopTimer()
	cl.hold = nil
	if lost == nil && cl.line != nil && cl.line.handOff(h, now) {
		c.unlockAndTell()
		return nil
	}
	validUntil := cl.validUntil()
	c.retire(cl, time.Time{})
	r, fresh := c.prepareRemoval(cl)
	c.unlockAndTell()
	if r == nil {
		return lost
	}

	deadline := now.Add(c.timeout)
	if fresh {
		c.releases.Run(&r.op, deadline)
	}
	switch answered := waitUntil(r.done, deadline); {
	case lost != nil:
		return lost
	case !answered:
		return c.errNoAnswer()
	case r.err == nil && !r.found && time.Now().Before(validUntil):
		c.mu.Lock()
		defer c.unlockAndTell()
		h.lose(errRemoved)
		return errRemoved
	}
	return r.err
}
