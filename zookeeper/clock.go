package zookeeper

import (
	"sync/atomic"
	"time"
)

// A leaderClock estimates the leader's time, by which results expire. ZooKeeper cannot be asked
// the time, but stamps each write, so the clock goes by the stamp of the last acquire. Until the
// first it gives the local time. That is harmless, since Once acquires before it records a result,
// and before the Recall that decides whether its function runs.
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
