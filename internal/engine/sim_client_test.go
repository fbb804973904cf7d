package engine

import (
	"slices"
	"strconv"
	"time"

	"github.com/anylock/anylock/backend"
)

// A simClient is a process with an Engine. It plays the part of package anylock.
type simClient struct {
	*sim
	number int
	engine *Engine
	drift  int64      // of its clock, in thousandths
	driver *simDriver // nil unless it runs real code

	dead, hasLost                      bool
	pausedUntil, backlogUntil          time.Duration
	outageFrom, outageUntil, tickerSet time.Duration // tickerSet is -1 unless a tick is on the agenda

	sent    []*sentClaim // that are in use, or may be in the store
	watches []*Request
	lapsed  []lapsedClaim
}

func (s *sim) startClient() {
	c := &simClient{sim: s, number: len(s.clients), drift: s.Int64N(61) - 30, tickerSet: -1}
	info := backend.Info{Sessions: s.sessions}
	if s.fleet != nil {
		if c.driver = s.fleet.rollOut(c); c.driver != nil {
			info = c.driver.conn.Info()
		}
	}
	c.engine = New(c.clock(), Config{
		Info: info, Timeout: simTimeout, Lookahead: pick(s, 0, 0, 1),
		NewID: func() string {
			s.claims++
			return strconv.Itoa(s.claims)
		},
		Backoff: func(failures int) time.Duration {
			d := min(2*time.Millisecond<<min(failures, 8), 250*time.Millisecond)
			return d/2 + s.upTo(d/2)
		},
		Down: func(time.Time) bool { return c.inOutage() && s.elapsed > c.outageFrom+simTimeout },
	})
	s.clients = append(s.clients, c)
	for range 1 + s.IntN(4) {
		c.callLater()
	}

	s.repeat(s.outages, 3*time.Second, func() { c.outageFrom, c.outageUntil = s.elapsed, s.elapsed+s.upTo(1500*time.Millisecond) })
	s.repeat(s.backlogs, 3*time.Second, func() { c.backlogUntil = s.elapsed + s.upTo(2*time.Second) })
	s.repeat(s.pauses, 3*time.Second, func() {
		s.tally[pauses]++
		c.pausedUntil = s.elapsed + s.upTo(1500*time.Millisecond)
	})
	if end := s.upTo(runLength); s.closes && s.elapsed+end < runLength {
		c.stepAfter(end, "end", c.end)
	}
}

func (c *simClient) clock() time.Time {
	return epoch.Add(c.elapsed + c.elapsed*time.Duration(c.drift)/1000)
}

func (c *simClient) inOutage() bool { return c.elapsed < c.outageUntil }

// stepAfter gives the engine an event after a delay. The events of a paused process come when it
// wakes, in any order.
func (c *simClient) stepAfter(d time.Duration, what string, event func(now time.Time)) {
	c.after(d, func() {
		switch {
		case c.dead:
		case c.elapsed < c.pausedUntil:
			c.stepAfter(c.pausedUntil-c.elapsed+c.upTo(time.Millisecond), what, event)
		default:
			c.step(what, event)
		}
	})
}

func (c *simClient) step(what string, event func(now time.Time)) {
	e, now := c.engine, c.clock()
	c.tally[steps]++
	c.lapsed = e.appendLapsed(c.lapsed[:0], now)
	event(now)
	if c.logf != nil {
		c.trace(what)
	}
	e.checkInvariants()
	for _, lk := range e.locks {
		c.tally[parkings] += int64(count(lk.line != nil && !lk.line.parked.empty()))
	}
	for _, l := range c.lapsed {
		l.check()
	}
	c.apply()
	c.checkSentClaims()
	c.checkHolders()
}

func (c *simClient) trace(what string) {
	effects := &c.engine.Effects
	c.logf("%12v client %d: %s", c.elapsed, c.number, what)
	for _, r := range effects.Send {
		c.logf("\tsend %s of claim %s on %s", kindNames[r.Kind], r.Claim.ID, r.Claim.Name)
	}
	for _, caller := range effects.Wake {
		if u := caller.(*simCaller); u.lease.hold == nil {
			c.logf("\tfail a call on %s: %v", u.call.Key, u.call.Err)
		} else {
			c.logf("\tfinish a call on claim %s with token %d: %v", u.lease.hold.claim.ID, u.lease.Token(), u.call.Err)
		}
	}
}

func (c *simClient) apply() {
	effects := &c.engine.Effects
	for _, holder := range effects.End {
		holder.End()
	}
	for _, r := range effects.Cancel {
		if c.endWatch(r, Reply{}); c.driver != nil {
			c.driver.cancelWatch(r)
		}
	}
	for _, r := range effects.Send {
		c.submit(r)
	}
	for _, caller := range effects.Wake {
		caller.Wake()
	}
	effects.Reset()

	next, ok := c.engine.Next()
	if !ok {
		return
	}
	at := max(next.Sub(epoch)*1000/time.Duration(1000+c.drift)+2, c.elapsed)
	if c.tickerSet >= 0 && c.tickerSet <= at {
		return
	}
	delay := at - c.elapsed
	c.tickerSet = at
	if c.lateTimers && c.chance(0.05) {
		delay += c.upTo(pick(c.sim, time.Millisecond, time.Second))
	}
	c.stepAfter(delay, "tick", func(now time.Time) {
		if c.tickerSet == at {
			c.tickerSet = -1
			c.engine.Tick(now)
		}
	})
}

// end closes the client, shuts it down or kills it, and starts another in its place.
func (c *simClient) end(now time.Time) {
	c.tally[closes]++
	e := c.engine
	die := func(time.Time) {
		c.dead = true
		c.holders = slices.DeleteFunc(c.holders, func(u *simCaller) bool { return u.simClient == c })
		c.startClient()
	}
	stop := func(now time.Time) {
		_ = e.Stop(now)
		require(e.calls.empty() && len(e.locks) == 0 && len(e.timers) == 0, "leak: a closed client keeps something")
		die(now)
	}
	closeNow := func(now time.Time) {
		e.Close(now)
		c.stepAfter(c.upTo(simTimeout), "release all", func(now time.Time) {
			e.ReleaseAll(now)
			c.stepAfter(c.upTo(simTimeout), "stop", stop)
		})
	}
	switch c.IntN(3) {
	case 0:
		die(now)
	case 1:
		closeNow(now)
	default:
		e.Drain(now)
		c.stepAfter(c.upTo(time.Second), "close", closeNow)
	}
}
