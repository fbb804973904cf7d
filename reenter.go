package anylock

import (
	"context"
	"math"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
)

// wholeGate is the weight of an exclusive re-entry. A shared one weighs 1.
const wholeGate = math.MaxInt32

func weight(limit int) int64 {
	if limit == 1 {
		return wholeGate
	}
	return 1
}

// reenter returns neither a lease nor an error if k is a stranger to its name.
func (c *Client) reenter(k *call) (*Lease, error) {
	for l := k.outer; l != nil; l = l.outer {
		if l.client() != c || l.hold.claim.Name != k.key {
			continue
		}
		if lease, stranger, err := c.enterUnder(l, k); !stranger {
			return lease, err
		}
	}
	return nil, nil
}

// enterUnder re-enters l, unless k is a stranger to it.
func (c *Client) enterUnder(l *Lease, k *call) (lease *Lease, stranger bool, err error) {
	limit := k.limit()
	permit := limit > 1 && limit < backend.Unlimited

	c.mu.Lock()
	defer c.unlockAndTell()
	switch stranger, err := c.standingUnder(l, k); {
	case stranger || err != nil:
		return nil, stranger, err
	case limit == 1 && l.limit > 1, permit && l.hold.claim.Limit == 1:
		return nil, false, ErrDeadlock
	case permit:
		return nil, true, nil
	}

	if l.gate == nil {
		l.gate = semaphore.NewWeighted(wholeGate)
	}
	if gate := l.gate; !gate.TryAcquire(weight(limit)) {
		c.mu.Unlock()
		passed := waitAtGate(gate, l, k)
		c.mu.Lock()
		if stranger, err := c.standingUnder(l, k); stranger || err != nil {
			if passed {
				gate.Release(weight(limit))
			}
			return nil, stranger, err
		}
		if !passed {
			return nil, false, ErrLocked
		}
	}
	l.inner++
	return l.hold.newLease(k, l), false, nil
}

// standingUnder says whether l is of no use to k, or k must fail.
func (c *Client) standingUnder(l *Lease, k *call) (stranger bool, err error) {
	lost := l.hold.check(time.Now())
	switch {
	case c.closed:
		return false, ErrClosed
	case l.unlocked:
		return true, nil
	case lost != nil:
		return false, lost
	}
	return false, k.ctx.Err()
}

// waitAtGate waits for k's turn among the re-entries under l.
func waitAtGate(gate *semaphore.Weighted, l *Lease, k *call) bool {
	ctx, cancel := context.WithCancel(k.ctx)
	defer cancel()
	defer context.AfterFunc(l.Context(), cancel)()
	if !k.giveUp.IsZero() {
		defer time.AfterFunc(time.Until(k.giveUp), cancel).Stop()
	}
	return gate.Acquire(ctx, weight(k.limit())) == nil
}

// leave gives up an unlocked lease's turn under its parent, once the re-entries
// under the lease itself have left too.
func (l *Lease) leave() {
	for ; l.unlocked && l.inner == 0 && l.parent != nil; l = l.parent {
		l.parent.gate.Release(weight(l.limit))
		l.parent.inner--
	}
}
