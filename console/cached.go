package console

import (
	"sync"
	"time"
)

// A cached value is shared by all open pages, and refreshed in the background when
// one asks for it, so that a slow store makes no page slow.
type cached[T any] struct {
	// refresh returns the next value, and for how long that will do.
	refresh func(last T) (T, time.Duration)

	mu      sync.Mutex
	value   T
	stale   time.Time
	running chan struct{} // closed when the refresh in progress ends
}

func (c *cached[T]) get() T {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running != nil || time.Now().Before(c.stale) {
		return c.value
	}
	last, done := c.value, make(chan struct{})
	c.running = done
	go func() {
		value, life := c.refresh(last)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.value, c.stale, c.running = value, time.Now().Add(life), nil
		close(done)
	}()
	c.mu.Unlock()
	select {
	case <-done:
	case <-time.After(100 * time.Millisecond):
	}
	c.mu.Lock()
	return c.value
}

func (c *cached[T]) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stale = time.Time{}
}
