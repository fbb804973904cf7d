package cas

import (
	"context"
	"time"
)

// sweepEvery is the least time between two sweeps of a namespace, by any of its clients.
const sweepEvery = time.Minute

// A sweep reads all records, to find those of dead clients and the results that have expired.
type sweep struct {
	began  instant
	cursor string
}

// sweepPage goes on with this conn's sweep, or begins one if no client has lately.
func (c *conn) sweepPage(ctx context.Context) {
	c.mu.Lock()
	current, due := c.janitor.sweep, c.janitor.sweepDue
	c.janitor.sweep, c.janitor.sweepDue = nil, false
	c.mu.Unlock()
	if current == nil && !due {
		return
	}
	var next *sweep
	if _, err := c.edit(c.floor, &edit{ctx: ctx, lane: tidying, apply: func(floor *draft) freshness {
		now := floor.now.earliest
		if next = current; next == nil && floor.Sweep < now {
			next, floor.Cursor = &sweep{now, string(floor.Cursor)}, nil
		}
		// Sweeping takes at most a third of the time.
		if next != nil && floor.Sweep < now.add(sweepEvery/2+2*now.sub(next.began)) {
			floor.Sweep, floor.changed = now.add(sweepEvery+2*now.sub(next.began)), true
		}
		return guessed
	}}); err != nil || next == nil {
		return
	}
	if _, cursor, err := c.survey(ctx, tidying, next.cursor); err == nil && cursor != "" {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.janitor.sweep = &sweep{next.began, cursor}
	}
}

// handOverSweep leaves the rest of this conn's sweep to the next client. Brief processes would otherwise never get past the first page.
func (c *conn) handOverSweep(ctx context.Context) {
	c.mu.Lock()
	rest := c.janitor.sweep
	c.mu.Unlock()
	if rest != nil {
		_, _ = c.edit(c.floor, &edit{ctx: ctx, lane: tidying, apply: func(floor *draft) freshness {
			floor.Sweep, floor.Cursor, floor.changed = 0, []byte(rest.cursor), true
			return guessed
		}})
	}
}
