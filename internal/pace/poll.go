package pace

import "time"

const quickestPoll, slowestPoll = time.Millisecond, 300 * time.Millisecond

// A Poller paces a waiter that has to poll. It looks often only near the front of a queue that is
// moving, so a free lock is found soon, and a long queue costs little more than a short one.
type Poller struct {
	ahead   int           // the turns that come before the waiter's own
	moved   time.Time     // when ahead last fell
	perTurn time.Duration // an estimate of how long a turn takes
}

// NewPoller returns a Poller for a waiter that has had some turns ahead of it since a given time.
func NewPoller(since time.Time, ahead int) *Poller {
	return &Poller{ahead: ahead, moved: since, perTurn: 4 * quickestPoll}
}

// Pause takes the number of turns that are ahead now, and returns the time until the next look.
func (p *Poller) Pause(now time.Time, ahead int) time.Duration {
	if ahead < p.ahead {
		// The estimate rises slowly. After one long hold, a waiter would otherwise sleep
		// through its turn, which those behind it would take for another long hold.
		p.perTurn = min(now.Sub(p.moved)/time.Duration(p.ahead-ahead), max(p.perTurn*5/4, quickestPoll))
		p.ahead, p.moved = ahead, now
	}
	pause := max(p.perTurn*time.Duration(p.ahead)/2, now.Sub(p.moved)/16, quickestPoll)
	return alignAt(now, min(pause, slowestPoll))
}
