package anylock

import (
	"bytes"
	"container/list"
	"time"
)

// A client that is granted a lock may pass it among its own callers for one
// turn, with no round trip. A token is the store's sequence number followed by
// turnBits bits that count those hand-offs, so tokens still rise.
const (
	turnBits    = 8
	maxHandOffs = 1<<turnBits - 1
	turnLength  = 10 * time.Millisecond
)

// A line is the local queue of one name's plain exclusive calls. It exists
// while one of them, the leader, contends in the store or holds the lock. The
// rest wait here and cost the store nothing. Client.mu guards it.
type line struct {
	key      string
	waiters  *list.List // of *waiter, in order of arrival; nil until one comes
	turnEnds time.Time

	answered bool          // the store has answered the leader, or failed to
	failure  error         // how it failed, if it did
	answer   chan struct{} // if set, closed when answered becomes true
}

// A waiter is a call in a line. When ready is closed it has a lease, an error,
// or else the lead.
type waiter struct {
	*call
	since time.Time
	place *list.Element
	ready chan struct{}
	lease *Lease
	err   error
}

// takeTurn returns neither a lease nor an error when k is to contend in the store.
func (c *Client) takeTurn(k *call) (*Lease, error) {
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return nil, ErrClosed
	}
	if k.limit() == 1 && !k.fair {
		key := k.key
		if k.fallback { // it must not wait behind a leader that rides out an outage
			key = reserved + "f" + key
		}
		if k.line = c.lines[key]; k.line != nil {
			w := &waiter{call: k, since: time.Now(), ready: make(chan struct{})}
			if k.line.waiters == nil {
				k.line.waiters = list.New()
			}
			w.place = k.line.waiters.PushBack(w)
			c.mu.Unlock()
			return c.stand(w)
		}
		k.line = &line{key: key}
		c.lines[key] = k.line
	}
	c.contenders.add(1)
	c.mu.Unlock()
	return nil, nil
}

// stand waits in line.
func (c *Client) stand(w *waiter) (*Lease, error) {
	var expired <-chan time.Time
	if !w.giveUp.IsZero() {
		timer := time.NewTimer(time.Until(w.giveUp))
		defer timer.Stop()
		expired = timer.C
	}
	select {
	case <-w.ready:
		return w.lease, w.err
	case <-w.ctx.Done():
	case <-expired:
		c.awaitAnswer(w)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if isClosed(w.ready) {
		return w.lease, w.err
	}
	w.line.waiters.Remove(w.place)
	switch {
	case w.ctx.Err() != nil:
		return nil, despite(w.ctx.Err(), w.line.failure)
	case w.line.failure != nil:
		return nil, w.line.failure
	case !w.line.answered && time.Since(w.giveUp) >= c.patience(w.call):
		return nil, c.errNoAnswer()
	}
	return nil, ErrLocked
}

// awaitAnswer lets a waiter whose time is up share the leader's attempt, so that
// it does not report a silent store as a busy lock.
func (c *Client) awaitAnswer(w *waiter) {
	c.mu.Lock()
	ln := w.line
	if ln.answered {
		c.mu.Unlock()
		return
	}
	if ln.answer == nil {
		ln.answer = make(chan struct{})
	}
	answer := ln.answer
	c.mu.Unlock()

	timer := time.NewTimer(time.Until(w.giveUp.Add(c.patience(w.call))))
	defer timer.Stop()
	select {
	case <-answer:
	case <-w.ready:
	case <-w.ctx.Done():
	case <-timer.C:
	}
}

// tellLine passes the outcome of the leader's attempt to those behind it.
func (c *Client) tellLine(k *call, failure error) {
	if k.line != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		k.line.tell(failure)
	}
}

func (ln *line) tell(failure error) {
	ln.answered, ln.failure = true, failure
	if ln.answer != nil {
		close(ln.answer)
		ln.answer = nil
	}
}

func (ln *line) beginTurn(now time.Time) {
	ln.turnEnds = now.Add(turnLength)
	ln.tell(nil)
}

// endTurn sees to it that the claim is not handed on. It is for a claim on which
// a write may still land.
func (cl *claim) endTurn() {
	cl.client.mu.Lock()
	defer cl.client.mu.Unlock()
	if cl.line != nil {
		cl.line.turnEnds = time.Time{}
	}
}

// first returns the next waiter, or nil.
func (ln *line) first() *waiter {
	if ln.waiters == nil || ln.waiters.Len() == 0 {
		return nil
	}
	return ln.waiters.Front().Value.(*waiter)
}

// heir returns the next waiter, if cl would serve it as well as a claim of its own.
func (ln *line) heir(cl *claim) *waiter {
	if w := ln.first(); w != nil && w.ttl == cl.TTL && bytes.Equal(w.value, cl.Value) {
		return w
	}
	return nil
}

func (ln *line) dismiss(w *waiter) {
	ln.waiters.Remove(w.place)
	close(w.ready)
}

func (ln *line) dismissAll(err error) {
	for w := ln.first(); w != nil; w = ln.first() {
		w.err = err
		ln.dismiss(w)
	}
}

// handOff gives the lock of a valid hold that has just been unlocked to the next
// waiter, if the turn allows.
func (ln *line) handOff(h *hold, now time.Time) bool {
	w := ln.heir(h.claim)
	token := h.token + 1
	switch {
	case w == nil:
		return false
	case h.claim.local && h.claim.client.knownDown():
		token = 0
	case h.claim.local, token&maxHandOffs == 0, now.After(ln.turnEnds):
		return false
	}
	w.lease = h.claim.grant(w.call, token, now)
	ln.dismiss(w)
	return true
}

// bequeath passes the lead and a waiting claim to the next waiter, so that the
// client keeps its place in the store when a leader gives up. A waiter that came
// after the claim was made does not get it, or it could pass a Fair call.
func (ln *line) bequeath(cl *claim) bool {
	if cl == nil || cl.retired || cl.group == nil || cl.NoWait {
		return false
	}
	w := ln.heir(cl)
	if w == nil || !w.since.Before(cl.Since) {
		return false
	}
	w.claim = cl
	cl.client.contenders.add(1)
	ln.dismiss(w)
	return true
}

// passLine gives the lead to the next waiter, or ends the line.
func (c *Client) passLine(ln *line) {
	first := ln.first()
	if first == nil {
		delete(c.lines, ln.key)
		return
	}
	ln.answered = false
	c.contenders.add(1)
	ln.dismiss(first)
}
