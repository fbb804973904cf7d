package anylock

import (
	"context"
	"slices"
	"time"
)

// Close ends every wait and every lease's context with [ErrClosed], gives running
// [Do] functions up to the client's timeout to return, and releases what is held.
// It returns within twice the timeout, with [ErrUnavailable] if a lock was left
// to expire. It does not close a store client that was passed to a driver's New.
// A second Close does nothing.
func (c *Client) Close() error {
	var err error
	c.closeOnce.Do(func() { err = c.fail("close", "", c.close()) })
	return err
}

func (c *Client) close() error {
	start := time.Now()
	waitUntil(c.endAll(), start.Add(c.timeout))

	// The last tenth of the time is kept for the driver's own Close.
	deadline := time.Now().Add(c.timeout * 8 / 10)
	err := c.removeAll(deadline)
	c.hangUp()

	ctx, cancel := context.WithTimeout(context.Background(), max(time.Until(deadline), 0)+c.timeout/10)
	defer cancel()
	if closeErr := c.conn.Close(ctx); closeErr != nil {
		c.log.Debug("anylock: closing the store's client", "backend", c.info.Name, "error", c.storeError(closeErr))
	}
	return err
}

// endAll ends all waits and leases. Claims go on being renewed for the sake of
// Do's functions; the result is closed when those have returned.
func (c *Client) endAll() <-chan struct{} {
	c.mu.Lock()
	defer c.unlockAndTell()
	c.closed = true
	close(c.closing)
	for _, ln := range c.lines {
		ln.dismissAll(ErrClosed)
	}
	now := time.Now()
	for _, g := range c.groups {
		for _, cl := range slices.Clone(g.claims) {
			cl.interrupt()
			if cl.hold != nil && cl.hold.check(now) == nil {
				cl.hold.endLeases(c.fail("hold", cl.hold.name, ErrClosed))
			}
		}
	}
	for cl := range c.locals {
		cl.hold.endLeases(c.fail("hold", cl.hold.name, ErrClosed))
	}
	return c.workers.idle()
}

// removeAll makes one attempt to remove each claim from the store.
func (c *Client) removeAll(deadline time.Time) error {
	c.mu.Lock()
	for _, g := range c.groups {
		for _, cl := range slices.Backward(slices.Clone(g.claims)) {
			if cl.hold != nil {
				cl.hold.abandon()
			}
			c.retire(cl, time.Time{})
			c.startRemoval(cl)
		}
		g.timer.Stop()
	}
	clear(c.groups)
	for cl := range c.locals {
		cl.hold.abandon()
		c.retire(cl, time.Time{})
	}
	contenders := c.contenders.idle()
	c.mu.Unlock()
	waitUntil(contenders, deadline)

	c.mu.Lock()
	c.leaving.stop()
	var removals []*removal
	for _, claims := range c.leaving.byName {
		for _, cl := range claims {
			removals = append(removals, c.startRemoval(cl))
		}
	}
	c.mu.Unlock()

	var err error
	for _, r := range removals {
		if !waitUntil(r.done, deadline) {
			return c.errNoAnswer()
		}
		if r.err != nil {
			err = r.err
		}
	}
	return err
}

// A tally counts what Close waits for. Client.mu guards it.
type tally struct {
	n    int
	zero chan struct{}
}

func (t *tally) add(n int) {
	if t.n += n; t.n == 0 && t.zero != nil {
		close(t.zero)
		t.zero = nil
	}
}

// idle returns a channel that is closed when the count is zero.
func (t *tally) idle() <-chan struct{} {
	zero := make(chan struct{})
	t.zero = zero
	t.add(0)
	return zero
}
