package cas

import (
	"context"
	"time"
)

// Compare-and-swap favours the client with the shortest round trip, and a name that near clients keep
// busy could starve a far one for ever. So a client that keeps losing asks for a pause, in a record that
// nobody else is writing. Busy clients look at that, and hold back their new claims.
const (
	starvingAfter = 250 * time.Millisecond
	lookEvery     = 100 * time.Millisecond
	longestPause  = time.Second
)

// A courtesy is a slot's part in that. conn.mu guards it.
type courtesy struct {
	lookedAt    time.Time
	lookedEpoch int
	looking     bool
	heeded      string // the nonce of the last request
	pausedUntil time.Time
}

// A pause is a request for one.
type pause struct {
	Length int64 `json:"length"` // in ms
	// Expires is when all who are busy will have seen it.
	Expires instant `json:"expires"`
}

func (p *pause) length() time.Duration {
	return min(time.Duration(p.Length)*time.Millisecond, longestPause)
}

func pauseName(name string) string { return "\x00w" + name }

// askForPause returns when the others have had time to notice.
func (r *round) askForPause(roundTrip time.Duration) {
	if _, err := r.editName(pauseName(r.slot.name), edit{ctx: r.ctx, lane: r.lane, apply: func(d *draft) freshness {
		length := lookEvery + 3*roundTrip
		if d.Pause != nil && d.Pause.Expires > d.now.earliest { // Another's request must not be cut short.
			length = max(length, d.Pause.length())
		}
		d.Pause, d.changed = &pause{Length: length.Milliseconds(), Expires: d.now.latest.add(2 * lookEvery)}, true
		return guessed
	}}); err == nil { // Otherwise the round's next request fails too.
		r.machine.Sleep(r.ctx, lookEvery, nil)
	}
}

// giveWay comes before a new claim. It takes at most half of the time that is left.
func (c *conn) giveWay(ctx context.Context, name string) {
	c.mu.Lock()
	s, now := c.slotOf(name), c.machine.Now()
	k := &s.courtesy
	if busy := s.epoch-k.lookedEpoch >= 4; busy && !k.looking && now.Sub(k.lookedAt) >= lookEvery {
		k.lookedAt, k.lookedEpoch, k.looking = now, s.epoch, c.tasks.start(func() { c.lookForRequest(s) })
	}
	left := k.pausedUntil.Sub(now)
	c.mu.Unlock()
	if deadline, ok := ctx.Deadline(); ok {
		left = min(left, time.Until(deadline)/2)
	}
	if left > 0 {
		c.machine.Sleep(ctx, left, nil)
	}
}

func (c *conn) lookForRequest(s *slot) {
	ctx, cancel := context.WithTimeout(c.tasks.life, c.tasks.timeout)
	defer cancel()
	record, _ := c.link.read(ctx, usual, c.keyOf(pauseName(s.name)), recent) // A failure is no request.
	request, _ := decode(record)
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := &s.courtesy; request.Pause != nil && request.Nonce != k.heeded {
		k.heeded, k.pausedUntil = request.Nonce, c.machine.Now().Add(request.Pause.length())
	}
	s.courtesy.looking = false
}
