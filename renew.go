package anylock

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

// A renewer ticks 20 times in a TTL. A claim is renewed after 4 or 5 ticks, and
// again at each tick until the store confirms it, whether or not earlier requests
// have timed out. It is given up at the 17th or 18th. An outage of half the TTL
// that starts at the worst moment thus ends with a tick or more to spare.
const (
	ticksPerTTL  = 20
	ticksToRenew = 4
	renewBatch   = 1024
	renewWorkers = 4
)

var errRemoved = fmt.Errorf("%w: its claim was removed from the store", ErrLost)

// A renewer keeps alive all of a client's claims with one TTL, and ends those
// that it cannot. There is no timer or goroutine for each claim. Client.mu
// guards it.
type renewer struct {
	client  *Client
	ttl     time.Duration
	claims  []*claim
	timer   *time.Timer
	due     []*claim // found at the last tick, and not yet sent
	failure error    // of the last request
}

func (c *Client) startRenewing(cl *claim) {
	g := c.groups[cl.applied]
	if g == nil {
		g = &renewer{client: c, ttl: cl.applied}
		g.timer = time.AfterFunc(g.ttl/ticksPerTTL, g.tick)
		c.groups[g.ttl] = g
	}
	cl.group, cl.index = g, len(g.claims)
	g.claims = append(g.claims, cl)
}

func (cl *claim) stopRenewing() {
	g := cl.group
	if g == nil {
		return
	}
	n := len(g.claims) - 1
	last := g.claims[n]
	g.claims[cl.index], last.index = last, cl.index
	g.claims[n] = nil
	g.claims, cl.group = g.claims[:n], nil
}

func (g *renewer) tick() {
	c, step := g.client, g.ttl/ticksPerTTL
	c.mu.Lock()
	defer c.unlockAndTell()
	if len(g.claims) == 0 {
		delete(c.groups, g.ttl)
		return
	}
	g.timer.Reset(step)

	now := time.Now()
	nextTick, stale := now.Add(step), now.Add(-ticksToRenew*step)
	// The oldest go first, so that a store which cannot keep up starves none of them. Those
	// that have had no answer go last, so that a part of it which is down starves no other.
	var byRank [2 * ticksPerTTL][]*claim
	var oldest time.Duration
	for i := len(g.claims) - 1; i >= 0; i-- { // backwards, as lapse removes claims
		switch cl := g.claims[i]; {
		case cl.from.After(stale):
		case cl.validUntil().Before(nextTick):
			c.lapse(cl)
		default:
			oldest = max(oldest, now.Sub(cl.from))
			rank := max(ticksPerTTL-1-now.Sub(cl.from)/step, 0)
			if cl.unanswered {
				rank += ticksPerTTL
			}
			byRank[rank] = append(byRank[rank], cl)
		}
	}
	g.due = slices.Concat(byRank[:]...)
	workers := min((len(g.due)+renewBatch-1)/renewBatch, renewWorkers)
	if workers > 1 && oldest < g.ttl*2/5 { // there is time to let other calls through
		workers = 1
	}
	for range workers {
		go g.work(nextTick)
	}
}

// work renews due claims until the next tick takes over.
func (g *renewer) work(nextTick time.Time) {
	for {
		claims, requests := g.take()
		if len(claims) == 0 {
			return
		}
		g.renew(claims, requests)
		if time.Now().After(nextTick) {
			return
		}
	}
}

func (g *renewer) take() (claims []*claim, requests []backend.Claim) {
	g.client.mu.Lock()
	defer g.client.mu.Unlock()
	n := min(len(g.due), renewBatch)
	claims, requests = make([]*claim, 0, n), make([]backend.Claim, 0, n)
	for ; len(g.due) > 0 && len(claims) < n; g.due = g.due[1:] {
		if cl := g.due[0]; !cl.retired {
			if cl.hold != nil {
				cl.Holds = len(cl.hold.leases)
			}
			cl.unanswered = true
			claims, requests = append(claims, cl), append(requests, cl.Claim)
		}
	}
	return claims, requests
}

func (g *renewer) renew(claims []*claim, requests []backend.Claim) {
	c := g.client
	ctx, cancel := context.WithTimeout(c.requests, min(c.timeout, g.ttl))
	defer cancel()

	var failure error
	var firstFailure sync.Once
	sent := time.Now()
	err := c.conn.Renew(ctx, requests, func(i int, r backend.Renewal, err error) {
		if err != nil {
			firstFailure.Do(func() { failure = err })
			return
		}
		if r.From.IsZero() {
			r.From = sent
		}
		c.renewed(claims[i], requests[i].Seq, r)
	})
	if err != nil {
		failure = err
	}
	if failure = c.storeError(failure); failure != nil {
		c.log.Debug("anylock: renewal failed", "backend", c.info.Name, "error", failure)
		c.observe(context.Background(), Event{Kind: EventRenewalFailed, Err: failure})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	g.failure = failure
}

// renewed takes the answer to a renewal that was sent while cl's Seq was seq.
func (c *Client) renewed(cl *claim, seq int64, r backend.Renewal) {
	c.mu.Lock()
	defer c.unlockAndTell()
	cl.unanswered = false
	switch {
	case cl.retired, cl.Seq != seq: // an answer about its wait says nothing of its grant
	case !time.Now().Before(cl.validUntil()):
		c.lapse(cl)
	case !r.Alive:
		if cl.hold != nil {
			cl.hold.lose(errRemoved)
		}
		c.retire(cl, time.Time{})
		c.startRemoval(cl)
	case r.From.After(cl.from):
		cl.from = r.From
	}
}

// lapse gives up a claim that was not renewed in time.
func (c *Client) lapse(cl *claim) {
	var notBefore time.Time
	if cl.hold != nil {
		reason := "no answer"
		if cl.group != nil && cl.group.failure != nil {
			reason = cl.group.failure.Error()
		}
		cl.hold.lose(fmt.Errorf("%w: not renewed within its TTL of %v: %s", ErrLost, cl.applied, reason))
		notBefore = cl.from.Add(cl.applied) // the holder has the rest of the TTL to stop
	}
	c.retire(cl, notBefore)
}
