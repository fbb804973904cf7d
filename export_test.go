package anylock

import "time"

// StallTimers makes the client's timers late, as they are after the process was paused.
func StallTimers(c *Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ticker.Stop()
	c.tickAt = time.Unix(1, 0) // so that no step sets it again
}
