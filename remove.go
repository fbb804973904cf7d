package anylock

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

const (
	// sweepEvery is how often removals that failed are tried again.
	sweepEvery = 100 * time.Millisecond
	// sweepNames bounds the time for which one sweep keeps the client busy.
	sweepNames = 4096
	// maxLeaving bounds the memory that a long outage costs on a store whose
	// claims do not expire singly. Beyond it no new claim is sent.
	maxLeaving = 100_000
)

// leavers are the claims that are of no more use and may still be in the store.
// Client.mu guards them.
type leavers struct {
	byName  map[string][]*claim
	count   int
	sweeper *time.Timer // set while count is not 0, and for a little after
}

func (l *leavers) stop() {
	if l.sweeper != nil {
		l.sweeper.Stop()
	}
}

// A removal is one attempt to remove a claim. found and err are set when done
// is closed.
type removal struct {
	op    batch.Op[backend.Claim, bool]
	done  chan struct{}
	found bool
	err   error
}

// retire stops using a claim, and sees to it that it is removed from the store
// some time after notBefore. Retiring it again changes nothing.
func (c *Client) retire(cl *claim, notBefore time.Time) {
	if cl.retired {
		return
	}
	cl.retired, cl.notBefore = true, notBefore
	cl.stopRenewing()
	cl.interrupt()
	if cl.line != nil {
		c.passLine(cl.line)
		cl.line = nil
	}
	if cl.Seq != 0 || cl.local {
		c.count(cl, -1)
	}
	if cl.local {
		delete(c.locals, cl)
		cl.removed = true
		return
	}

	l := &c.leaving
	l.byName[cl.Name] = append(l.byName[cl.Name], cl)
	l.count++
	if l.sweeper == nil && !c.closed {
		l.sweeper = time.AfterFunc(sweepEvery, c.sweep)
	}
}

// prepareRemoval returns the attempt to remove a retired claim, or nil if it has
// been removed. If the attempt is fresh, the caller must send it.
func (c *Client) prepareRemoval(cl *claim) (r *removal, fresh bool) {
	if cl.removed || cl.removal != nil {
		return cl.removal, false
	}
	r = &removal{done: make(chan struct{})}
	r.op.Request = cl.Claim
	r.op.Done = func(found bool, err error) {
		r.found, r.err = found, c.storeError(err)
		c.removalEnded(cl, r.err)
		close(r.done)
	}
	cl.removal, cl.notBefore = r, time.Time{}
	// It must not overtake the claim's Acquire; enqueued sends it then.
	return r, !cl.sending
}

func (c *Client) startRemoval(cl *claim) *removal {
	r, fresh := c.prepareRemoval(cl)
	if fresh {
		c.releases.Submit(&r.op)
	}
	return r
}

func (c *Client) removalEnded(cl *claim, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cl.removal = nil
	switch {
	case err == nil:
	case !errors.Is(err, ErrUnavailable) && cl.applied == 0: // refused, as its Acquire was
	case !c.info.Sessions && time.Since(cl.from) > 2*cl.TTL+c.timeout: // it has expired
	default:
		return
	}
	cl.removed = true
	l := &c.leaving
	l.count--
	if rest := slices.DeleteFunc(l.byName[cl.Name], func(o *claim) bool { return o == cl }); len(rest) > 0 {
		l.byName[cl.Name] = rest
	} else {
		delete(l.byName, cl.Name)
	}
}

// sweep starts the removals that are due.
func (c *Client) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := &c.leaving
	if l.count == 0 || c.closed {
		l.sweeper = nil
		return
	}
	l.sweeper.Reset(sweepEvery)
	now, left := time.Now(), sweepNames
	for _, claims := range l.byName { // which starts at a random place
		if left--; left < 0 {
			break
		}
		for _, cl := range claims {
			if !now.Before(cl.notBefore) {
				c.startRemoval(cl)
			}
		}
	}
}

// clearWay removes the retired claims on k's name that are due. It gives ErrLocked
// if a local lease is in k's way.
func (c *Client) clearWay(k *call, deadline time.Time) error {
	c.mu.Lock()
	var removals []*removal
	for _, cl := range c.leaving.byName[k.key] {
		if !time.Now().Before(cl.notBefore) {
			removals = append(removals, c.startRemoval(cl))
		}
	}
	count, barred := c.leaving.count, c.granted[k.key].barredLocally(k.limit())
	c.mu.Unlock()

	if barred {
		return ErrLocked
	}
	if c.info.Sessions && count > maxLeaving {
		return fmt.Errorf("%w: %d earlier claims are still to be removed", ErrUnavailable, count)
	}
	for _, r := range removals {
		if err := c.await(k.ctx, r.done, deadline); err != nil {
			return err
		}
		if r.err != nil {
			return r.err
		}
	}
	return nil
}
