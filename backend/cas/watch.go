package cas

import (
	"context"
	"time"
)

const (
	// watchers is how many turns at the front of a queue are worth a watch. Every renewal wakes all who
	// watch, so the rest poll.
	watchers = 3
	// maxWatches bounds a conn's, since each costs the server something.
	maxWatches = 64
	// longestWait is what a missed change costs. rewatchPause follows a watch that has ended by itself.
	longestWait, rewatchPause = time.Second, time.Second
)

// A watch is a slot's use of a Watcher. conn.mu guards it.
type watch struct {
	stop              context.CancelFunc // nil unless it is running
	neededAt, endedAt time.Time
}

func (c *conn) canWatch(s *slot) bool {
	return s.watch.stop != nil || c.watches < maxWatches && c.machine.Now().Sub(s.watch.endedAt) > rewatchPause
}

// waitFor returns the Wait of a claim that waits in a draft, or nil if it has to poll. It is called under conn.mu.
func (c *conn) waitFor(name string, cl *claim, d *draft) func(context.Context) (int64, error) {
	s := c.slotOf(name)
	if !c.canWatch(s) {
		return nil
	}
	id, seq := cl.ID, cl.Seq
	epoch, until := d.epoch, c.machine.Now().Add(min(d.untilExpiry, longestWait))
	return func(ctx context.Context) (int64, error) {
		c.mu.Lock()
		if s.watch.stop == nil && c.canWatch(s) && c.slots[name] == s {
			c.startWatch(s)
		}
		s.watch.neededAt = c.machine.Now()
		wake, isCurrent := s.wake, s.epoch == epoch
		c.mu.Unlock()
		if isCurrent {
			c.machine.Sleep(ctx, until.Sub(c.machine.Now()), wake)
		}

		c.mu.Lock()
		defer c.mu.Unlock()
		// This conn's own release may have let it through.
		if v := s.known; v.wrote && v.state.holder(id, seq) != nil {
			return seq, nil
		}
		return 0, nil
	}
}

func (c *conn) startWatch(s *slot) {
	ctx, stop := context.WithCancel(c.tasks.life)
	s.watch.stop = stop
	c.watches++
	c.tasks.start(func() {
		defer stop()
		if o, _, err := c.link.take(ctx); err == nil {
			defer c.link.giveBack(o)
			defer context.AfterFunc(o.life, stop)()
			if w, ok := o.Store.(Watcher); ok {
				_ = w.Watch(ctx, s.key, func() { // The waiters poll after a failure, and their reads report it.
					c.mu.Lock()
					defer c.mu.Unlock()
					s.advance()
				})
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		s.watch = watch{endedAt: c.machine.Now()}
		c.watches--
		s.advance()
	})
}
