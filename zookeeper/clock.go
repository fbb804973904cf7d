package zookeeper

import (
	"sync/atomic"
	"time"
)

// A leaderClock bounds the leader's time by the stamp on the last acquire, which comes
// before every Remember and every Recall that matters. Until then it is the local time.
type leaderClock struct {
	last atomic.Pointer[reading]
}

// A reading is a stamp that the leader made at some moment between two local times.
type reading struct {
	stamp, sent, answered time.Time
}

func (c *leaderClock) note(stampMillis int64, sent time.Time) {
	c.last.Store(&reading{time.UnixMilli(stampMillis), sent, time.Now()})
}

func (c *leaderClock) known() bool { return c.last.Load() != nil }

// earliest is for deciding that something has expired.
func (c *leaderClock) earliest() time.Time {
	if r := c.last.Load(); r != nil {
		return r.stamp.Add(time.Since(r.answered))
	}
	return time.Now()
}

// latest is for deciding when something will expire.
func (c *leaderClock) latest() time.Time {
	if r := c.last.Load(); r != nil {
		return r.stamp.Add(time.Since(r.sent))
	}
	return time.Now()
}
