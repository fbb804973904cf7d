package pace

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A Chore is housekeeping that runs in the background, once it has been asked for.
type Chore struct {
	// Do returns how soon it should run again, or 0 if only when asked.
	Do func(context.Context) time.Duration

	mu      sync.Mutex
	due     time.Time // zero unless timer is set
	timer   *time.Timer
	stopped bool
	cancel  context.CancelFunc // of the run in progress
	running sync.Mutex
	started atomic.Bool
}

// Within sees to it that a run starts no later than d from now.
func (c *Chore) Within(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	due := time.Now().Add(d)
	if c.stopped || !c.due.IsZero() && !due.Before(c.due) {
		return
	}
	if c.due = due; c.timer == nil {
		c.timer = time.AfterFunc(d, c.run)
	} else {
		c.timer.Reset(d)
	}
}

// Start asks for a run at once, unless one has been asked for before, so that even
// a short-lived process does its share. Otherwise it is Within a minute.
func (c *Chore) Start() {
	if c.started.Swap(true) {
		c.Within(time.Minute)
	} else {
		c.Within(0)
	}
}

func (c *Chore) run() {
	c.running.Lock()
	defer c.running.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c.mu.Lock()
	stopped := c.stopped
	c.due, c.cancel = time.Time{}, cancel
	c.mu.Unlock()
	if stopped {
		return
	}
	if again := c.Do(ctx); again > 0 {
		c.Within(again)
	}
}

// Stop ends the run in progress, and allows no more.
func (c *Chore) Stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped = true; c.timer != nil {
		c.timer.Stop()
	}
	if c.cancel != nil {
		c.cancel()
	}
}
