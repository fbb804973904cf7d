package anylock

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/transport"
)

// A call is a goroutine's wait for the engine to finish an acquire or an unlock.
type call struct {
	engine.Call
	lease *Lease
	// Client.mu guards these.
	finished bool
	done     chan struct{} // nil unless the goroutine has had to wait
}

// Wake implements engine.Caller.
func (k *call) Wake() {
	k.finished = true
	if k.done != nil {
		close(k.done)
	}
}

// An opening is the method of the engine's that starts a call.
type opening func(*engine.Engine, time.Time, *engine.Call)

// runAndUnlock gives a call to the engine, unlocks c.mu, and waits for the result.
func (c *Client) runAndUnlock(ctx context.Context, k *call, start opening) error {
	k.Caller = k
	cancellable := ctx.Done() != nil
	start(c.engine, time.Now(), &k.Call)
	var direct transport.Direct
	reserved := false
	// A goroutine that nothing but Close could interrupt may as well carry its own request.
	if send := c.engine.Effects.Send; !cancellable && len(send) == 1 && send[0] == k.OwnRequest() {
		direct, reserved = c.transport.Reserve(send[0])
		if reserved {
			send[0], c.engine.Effects.Send = nil, send[:0]
		}
	}
	c.applyLocked()
	if reserved {
		c.mu.Unlock()
		c.transport.SendDirect(direct)
		c.mu.Lock()
	}
	c.waitAndUnlock(ctx, k)
	return k.Err
}

// waitAndUnlock unlocks c.mu, and returns when the calls are done. The engine's timers bound that
// wait, also after ctx has ended.
func (c *Client) waitAndUnlock(ctx context.Context, calls ...*call) {
	for _, k := range calls {
		if !k.finished {
			k.done = make(chan struct{})
		}
	}
	c.mu.Unlock()
	for i, k := range calls {
		if k.done == nil {
			continue
		}
		select {
		case <-k.done:
		case <-ctx.Done():
			cause := ctx.Err()
			c.lockAfter(&c.departures)
			for _, k := range calls[i:] {
				c.engine.Cancel(time.Now(), &k.Call, cause)
			}
			c.applyLocked()
			c.mu.Unlock()
			ctx = context.Background()
			<-k.done
		}
	}
}

// runAllAndUnlock is runAndUnlock for several calls, whose requests then share batches. It starts them
// in order until one has failed at once, if stopAtFailure is set, and returns those that it has started.
func (c *Client) runAllAndUnlock(ctx context.Context, calls []*call, start opening, stopAtFailure bool) []*call {
	now := time.Now()
	for i, k := range calls {
		k.Caller = k
		if start(c.engine, now, &k.Call); stopAtFailure && k.Err != nil {
			calls = calls[:i+1]
			break
		}
	}
	c.applyLocked()
	c.waitAndUnlock(ctx, calls...)
	return calls
}

// acquire takes a lock, and tells the observer.
func (c *Client) acquire(ctx context.Context, name string, o *acquireOptions) (lease *Lease, err error) {
	start := c.observeWait(ctx, name, o)
	if err = cmp.Or(c.checkLockName(name), o.bad); err == nil {
		lease, err = c.obtain(ctx, c.newAcquire(ctx, name, layout.LockName(name), o))
	}
	return c.observeResult(ctx, "lock", name, o, start, lease, err)
}

func (c *Client) newAcquire(ctx context.Context, name, key string, o *acquireOptions) *call {
	lease := c.newLease(ctx)
	k := &call{lease: lease, Call: engine.Call{Lease: &lease.state, Name: name, Key: key, Options: o.Options, Cancelled: ctx.Err()}}
	k.Deadline, _ = ctx.Deadline()
	if k.TTL == 0 {
		k.TTL = c.ttl
	}
	for l := lease.outer; l != nil; l = l.outer {
		if l.client == c && l.state.Key() == key {
			k.Under = append(k.Under, &l.state)
		}
	}
	return k
}

func (c *Client) obtain(ctx context.Context, k *call) (*Lease, error) {
	c.lockAfter(&c.arrivals)
	if err := c.runAndUnlock(ctx, k, (*engine.Engine).Acquire); err != nil {
		return nil, err
	}
	if k.lease.state.WaitedLong() {
		k.lease.stampLater()
	}
	c.reportFallback(ctx, k)
	return k.lease, nil
}

func newUnlock(l *Lease) *call { return &call{lease: l, Call: engine.Call{Lease: &l.state}} }

// unlock ends one of c's leases.
func (c *Client) unlock(l *Lease) error {
	k := newUnlock(l)
	c.mu.Lock()
	_ = c.runAndUnlock(context.Background(), k, (*engine.Engine).Unlock) // k has the error
	return c.endUnlock(k)
}

// unlockAll ends some of c's leases, the last first, and returns the error of each.
func (c *Client) unlockAll(leases []*Lease) []error {
	if len(leases) == 0 {
		return nil
	}
	calls, errs := make([]*call, len(leases)), make([]error, len(leases))
	for i, l := range leases {
		calls[len(calls)-1-i] = newUnlock(l)
	}
	c.mu.Lock()
	for i, k := range c.runAllAndUnlock(context.Background(), calls, (*engine.Engine).Unlock, false) {
		errs[len(errs)-1-i] = c.endUnlock(k)
	}
	return errs
}

// endUnlock tells the observer once the store has answered, since only then is it known whether the
// lock was held to the end.
func (c *Client) endUnlock(k *call) error {
	if c.observed() && !errors.Is(k.Err, ErrNotHeld) {
		k.lease.reportEnd()
	}
	return c.fail("unlock", k.lease.Name(), k.Err)
}

// read makes one call to the driver that is not batched. See transport.Transport.Read.
func (c *Client) read(ctx context.Context, do func(context.Context) error) error {
	if err := mayRead(ctx, c.draining); err != nil {
		return err
	}
	return c.transport.Read(ctx, c.draining, c.timeout, do)
}

func mayRead(ctx context.Context, closed <-chan struct{}) error {
	if isClosed(closed) {
		return ErrClosed
	}
	return ctx.Err()
}
