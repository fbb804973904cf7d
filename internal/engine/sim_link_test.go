package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

var (
	kindNames = [...]string{"Acquire", "Check", "Renew", "Release", "Watch"}
	errReset  = fmt.Errorf("%w: connection reset", backend.ErrUnavailable)
)

// A sentClaim is what the simulator knows of a claim whose Acquire the engine has asked for.
type sentClaim struct {
	*claim
	acquire  *Request
	answered bool // the engine has had the reply to acquire
	released bool // the engine has asked for a Release
	inFlight bool // acquire may still reach the store
	late     bool // it did so after its reply, which no client can help
}

// submit plays the part of the transport, which may hold a request back or drop it.
func (c *simClient) submit(r *Request) {
	switch r.Kind {
	case Watch:
		r.MarkSent(c.clock())
		if c.driver != nil {
			c.driver.send(r)
		} else {
			c.startWatch(r)
		}
		return
	case Acquire:
		c.sent = append(c.sent, &sentClaim{claim: r.claim, acquire: r})
	case Release:
		c.checkRelease(r)
	}
	if c.elapsed >= c.backlogUntil || r.Kind == Renew && c.chance(0.9) {
		c.send(r)
		return
	}
	c.stepAfter(c.upTo(c.backlogUntil-c.elapsed), "send", func(now time.Time) {
		if !r.Deadline.IsZero() && now.Add(2*c.latency).After(r.Deadline) && r.Withdraw() {
			c.deliver(0, r, Reply{Err: ErrUnsent})
		} else {
			c.send(r)
		}
	})
}

func (c *simClient) sentClaim(cl *claim) *sentClaim {
	i := slices.IndexFunc(c.sent, func(sc *sentClaim) bool { return sc.claim == cl })
	require(i >= 0, "invariant 2: a request is about a claim that is gone")
	return c.sent[i]
}

func (c *simClient) checkRelease(r *Request) {
	sc := c.sentClaim(r.claim)
	require(sc.answered, "invariant 3: a Release may overtake its Acquire")
	for _, u := range c.holders {
		if u.lease.hold.claim == r.claim {
			require(u.ended, "invariant 10: a claim is released before its holder is told")
			require(!u.working || sc.released || c.engine.phase != releasing, "invariant 10: Close releases a claim under a running function")
		}
	}
	sc.released = true
}

func (c *simClient) send(r *Request) {
	if !r.MarkSent(c.clock()) {
		return
	}
	if c.driver != nil {
		c.driver.send(r)
		return
	}
	var sc *sentClaim
	if r.Kind == Acquire {
		sc = c.sentClaim(r.claim)
	}
	arrives := c.carry(func() Reply {
		if sc != nil {
			sc.inFlight, sc.late = false, sc.answered
		}
		return c.store.execute(c, r, sc)
	}, func(delay time.Duration, reply Reply) { c.deliver(delay, r, reply) })
	if sc != nil {
		sc.inFlight = arrives
	}
}

// oneLossChance saves the loss for the end of a backlog, if the run has any. A call must not add
// the two up to an outage.
func (c *simClient) oneLossChance() float64 {
	switch {
	case !c.backlogs:
		return 0.05
	case c.backlogUntil > 0 && c.elapsed >= c.backlogUntil:
		return 0.5
	}
	return 0
}

// carry takes a request over the network. It calls execute when the request arrives, if it does,
// and answer exactly once.
func (c *simClient) carry(execute func() Reply, answer func(delay time.Duration, reply Reply)) (arrives bool) {
	faulty, there := c.active(), c.upTo(c.latency)
	failure, failsAfter := error(nil), simTimeout
	switch {
	case faulty && c.chance(c.denied):
		answer(there, Reply{Err: backend.ErrDenied})
		return false
	case c.inOutage() && c.number%2 == 0, faulty && c.chance(c.reset):
		failure, failsAfter = errReset, c.upTo(c.latency)+time.Millisecond
	case c.inOutage(), faulty && c.chance(c.lost):
		failure = ErrNoAnswer
	case c.oneLoss && !c.hasLost && c.chance(c.oneLossChance()):
		failure, c.hasLost = ErrNoAnswer, true
	case faulty && c.chance(c.late):
		there = c.upTo(simTimeout / 2)
	}
	if failure != nil {
		answer(failsAfter, Reply{Err: failure})
		arrives = c.chance(0.5)
		if arrives {
			c.after(pick(c.sim, there, there, c.upTo(simTimeout+simTimeout/2)), func() { execute() })
		}
		return arrives
	}
	back := c.upTo(c.latency)
	if faulty && c.chance(c.late) {
		back = c.upTo(2 * simTimeout) // as from a driver that overruns its deadline
	}
	c.after(there, func() { answer(back, execute()) })
	return true
}

func (c *simClient) deliver(delay time.Duration, r *Request, reply Reply) {
	what := "reply"
	if c.logf != nil {
		what = fmt.Sprintf("reply to %s of claim %s: state %d, alive %t, found %t, %v",
			kindNames[r.Kind], r.Claim.ID, reply.Standing.State, reply.Renewal.Alive, reply.Found, reply.Err)
	}
	c.stepAfter(delay, what, func(now time.Time) {
		for _, sc := range c.sent {
			sc.answered = sc.answered || sc.acquire == r
		}
		r.MarkAnswered()
		c.engine.OnReply(now, r, reply)
	})
}

// checkSentClaims checks that the engine has not forgotten a claim that the store still has.
func (c *simClient) checkSentClaims() {
	c.sent = slices.DeleteFunc(c.sent, func(sc *sentClaim) bool {
		if sc.state != claimGone || sc.inFlight && sc.answered {
			return false
		}
		expiring := !c.engine.config.Info.Sessions && c.clock().Sub(sc.from) > 2*sc.TTL
		absent := c.store.standing(sc.claim).State == backend.Absent
		if c.driver != nil {
			absent = c.driver.hasRemoved(sc.claim)
		}
		require(sc.late || expiring || c.engine.phase == releasing || !sc.inFlight && absent,
			"invariant 5: a claim that is in the store has been forgotten")
		return true
	})
}

// waitInStore stands for a driver's Wait. The simulator never calls it.
func waitInStore(context.Context) (int64, error) { panic("called") }

func (c *simClient) startWatch(r *Request) {
	for _, w := range c.watches {
		require(w.claim != r.claim, "invariant 2: a claim has two watches")
	}
	c.watches = append(c.watches, r)
	if c.store.standing(r.claim).State != backend.Waiting {
		c.endWatch(r, Reply{})
		return
	}
	// The store has no timers, so a watch also ends now and then to look for expired claims.
	c.after(min(r.Deadline.Sub(c.clock()), c.upTo(500*time.Millisecond)), func() { c.endWatch(r, Reply{}) })
}

func (c *simClient) endWatch(r *Request, reply Reply) {
	if i := slices.IndexFunc(c.watches, func(w *Request) bool { return w == r }); i >= 0 {
		c.watches = slices.Delete(c.watches, i, i+1)
		c.deliver(c.upTo(c.latency), r, reply)
	}
}

// push tells a watch of its claim's grant, unless the message is lost.
func (c *simClient) push(id string, seq int64) {
	i := slices.IndexFunc(c.watches, func(w *Request) bool { return w.Claim.ID == id })
	switch {
	case i < 0, c.inOutage(), c.chance(c.lost):
	case c.chance(c.reset):
		c.endWatch(c.watches[i], Reply{Err: errReset})
	default:
		c.endWatch(c.watches[i], Reply{Standing: backend.Standing{Seq: pick(c.sim, seq, seq, 0)}})
	}
}
