package anylock

import (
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
