package anylock

// StallTimers makes the client's timers late, as they are after the process was paused.
func StallTimers(c *Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.groups {
		g.timer.Stop()
	}
}
