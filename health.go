package anylock

import (
	"sync/atomic"
	"time"
)

// hurry is how long TryLock and calls with a fallback wait for a store that is
// known to be down. They still ask, so that they notice when it is back.
const hurry = 50 * time.Millisecond

// health is when the store last answered and last failed to, in nanoseconds after
// origin. Races between its fields only blur those times.
type health struct {
	origin           time.Time
	answered, failed atomic.Int64
	failingSince     atomic.Int64
}

func (h *health) noteAnswer() { h.answered.Store(int64(time.Since(h.origin))) }

// noteFailure takes the time at which the request began.
func (h *health) noteFailure(sent time.Time) {
	answered, since := h.answered.Load(), int64(sent.Sub(h.origin))
	if h.failed.Swap(int64(time.Since(h.origin))) > answered {
		since = min(since, h.failingSince.Load())
	}
	h.failingSince.Store(max(since, answered))
}

// knownDown says whether the store has done nothing but fail for a while, and lately.
func (c *Client) knownDown() bool {
	h := &c.health
	failed := h.failed.Load()
	return failed > h.answered.Load() && time.Duration(failed-h.failingSince.Load()) > c.timeout/2 &&
		time.Since(h.origin)-time.Duration(failed) < 2*c.timeout
}

// patience is how long an attempt of k may take.
func (c *Client) patience(k *call) time.Duration {
	if (k.try || k.fallback) && c.knownDown() {
		return min(hurry, c.timeout)
	}
	return c.timeout
}
