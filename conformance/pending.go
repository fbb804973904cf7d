package conformance

import (
	"time"

	"github.com/anylock/anylock"
)

// A pending is a Lock that runs in the background.
type pending struct {
	t     *trial
	done  chan struct{}
	lease *anylock.Lease
	err   error
	at    time.Time
	rival *anylock.Lease
	// overlap says what happened, if the rival was still valid when Lock returned.
	overlap string
}

func (t *trial) begin(c *anylock.Client, name string, opts ...anylock.Option) *pending {
	return t.beginAgainst(nil, c, name, opts...)
}

func (t *trial) beginAgainst(rival *anylock.Lease, c *anylock.Client, name string, opts ...anylock.Option) *pending {
	p := &pending{t: t, rival: rival, done: make(chan struct{})}
	t.workers.Go(func() {
		defer close(p.done)
		p.lease, p.err = c.Lock(t.as(t.ctx, c), name, opts...)
		if p.at = time.Now(); p.err != nil && t.ctx.Err() == nil {
			t.journal.logger().Info("a Lock in the background failed", "error", p.err)
		}
		if p.err == nil && rival != nil && rival.Err() == nil {
			p.overlap = twoHolders(rival, p.lease, p.at)
		}
	})
	return p
}

func (p *pending) returned() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *pending) wait(limit time.Duration) error {
	select {
	case <-p.done:
	case <-p.t.within(limit).Done():
		p.t.fatalf("Lock has not returned after %v", limit)
	}
	return p.err
}

func (p *pending) granted(limit time.Duration) *anylock.Lease {
	p.t.ok(p.wait(limit))
	return p.lease
}

// succeeds is granted, for a Lock that must follow its rival's lease.
func (p *pending) succeeds(limit time.Duration) *anylock.Lease {
	p.granted(limit)
	p.t.expect(p.overlap == "", "%s", p.overlap)
	p.t.follows(p.rival, p.lease)
	return p.lease
}

func (p *pending) stillWaits() {
	p.t.sleep(100 * time.Millisecond)
	if p.returned() {
		p.t.fatalf("Lock returned (error: %v) while the lock was held", p.err)
	}
}
