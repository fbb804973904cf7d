package zookeeper

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/internal/background"
)

const beatsPerTTL = 40

// A heartbeat is a cheap read, sent often while a session has claims. A write through
// a follower shows that the session lives, but only the follower's next report, within
// half a tick, restarts its timer. If the follower dies first, the leader counts from
// the request before, so that must be recent.
type heartbeat struct {
	background.Task
	until atomic.Pointer[time.Time]
}

// keepUp makes the heartbeat go on for half a TTL, and says whether it was beating already.
func (h *heartbeat) keepUp(ttl time.Duration) bool {
	last := h.until.Swap(new(time.Now().Add(ttl / 2)))
	h.Within(ttl / beatsPerTTL)
	return last != nil && time.Now().Before(*last)
}

func (s *session) beat(ctx context.Context) time.Duration {
	if time.Now().After(*s.heartbeat.until.Load()) {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, s.settings.Timeout)
	defer cancel()
	_, _ = s.get(ctx, s.top()) // a renewal finds out what is wrong
	return max(s.ttl()/beatsPerTTL, time.Millisecond)
}
