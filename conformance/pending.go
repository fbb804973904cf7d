package conformance

import (
	"time"

	"github.com/anylock/anylock"
)

// A task is a call that runs in the background.
type task struct {
	t    *trial
	name string
	done chan struct{}
	err  error
}

func (t *trial) background(name string, call func() error) *task {
	k := &task{t: t, name: name, done: make(chan struct{})}
	t.workers.Go(func() {
		defer close(k.done)
		k.err = call()
	})
	return k
}

func (k *task) returned() bool {
	select {
	case <-k.done:
		return true
	default:
		return false
	}
}

func (k *task) wait(limit time.Duration) error {
	select {
	case <-k.done:
	case <-k.t.within(limit).Done():
		k.t.expect(k.returned(), "%s has not returned after %v", k.name, limit)
	}
	return k.err
}

// A pending is a Lock that runs in the background.
type pending struct {
	*task
	lease *anylock.Lease
	at    time.Time
	rival *anylock.Lease
	// overlap says what happened, if the rival was still valid when Lock returned.
	overlap string
}

func (t *trial) begin(c *anylock.Client, name string, opts ...anylock.Option) *pending {
	return t.beginAgainst(nil, c, name, opts...)
}

func (t *trial) beginAgainst(rival *anylock.Lease, c *anylock.Client, name string, opts ...anylock.Option) *pending {
	p := &pending{rival: rival}
	p.task = t.background("Lock", func() (err error) {
		p.lease, err = c.Lock(t.as(t.ctx, c), name, opts...)
		if p.at = time.Now(); err != nil && t.ctx.Err() == nil {
			t.journal.logger().Info("a Lock in the background failed", "error", err)
		}
		if err == nil && rival != nil && rival.Err() == nil {
			p.overlap = twoHolders(rival, p.lease, p.at)
		}
		return err
	})
	return p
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
