package anylock

import (
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
)

// LocalFallback lets a call go on under a local lock while the store is
// unavailable. That lock excludes only the other calls of the same client, so use
// it where a second holder costs less than a stop. See [Lease.Local].
func LocalFallback() Option {
	return func(t *terms) { t.fallback = true }
}

// Local says whether the lease came from [LocalFallback]. Other processes may
// then hold the lock too, and the token is 0.
func (l *Lease) Local() bool { return l.hold.claim.local }

// fallBack gives k a local lease, unless this client's holders leave no room.
func (c *Client) fallBack(k *call, cause error) *Lease {
	c.mu.Lock()
	defer c.unlockAndTell()
	if c.closed || !c.granted[k.key].admits(k.limit()) {
		return nil
	}
	if k.claim != nil {
		c.retire(k.claim, time.Time{})
	}
	cl := &claim{client: c, local: true, applied: k.ttl, Claim: backend.Claim{
		Name:    k.key,
		Details: backend.Details{Limit: k.limit(), TTL: k.ttl, Value: k.value},
	}}
	c.locals[cl] = struct{}{}
	c.outage = cause
	return c.win(k, cl, time.Now())
}

func (c *Client) tellFallback(k *call) {
	cause := c.outage
	c.news = append(c.news, func() {
		c.log.Warn("anylock: using a local lock", "backend", c.info.Name, "name", k.name, "error", cause)
		c.observe(k.ctx, Event{Kind: EventFallback, Name: k.name, Mode: modeOf(k.limit()), Err: cause})
	})
}

// A census counts a client's granted claims on one name. It keeps local leases
// and the store's grants from overlapping within the client.
type census struct{ all, exclusive, local int32 }

func (n census) admits(limit int) bool { return n.exclusive == 0 && int(n.all) < limit }

// barredLocally says whether a grant of the store must wait for a local lease.
func (n census) barredLocally(limit int) bool { return n.local > 0 && !n.admits(limit) }

func (c *Client) count(cl *claim, change int32) {
	n := c.granted[cl.Name]
	if n.all += change; n.all == 0 {
		delete(c.granted, cl.Name)
		return
	}
	if cl.Limit == 1 {
		n.exclusive += change
	}
	if cl.local {
		n.local += change
	}
	c.granted[cl.Name] = n
}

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
