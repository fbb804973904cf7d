package anylock

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/transport"
)

// A call is a goroutine's wait for the engine to finish an acquire or an unlock.
type call struct {
	engine.Call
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

// run gives a call to the engine's start method, and waits for its result. The engine's timers
// bound that wait, also after ctx has ended.
func (c *Client) run(ctx context.Context, k *call, start func(*engine.Engine, time.Time, *engine.Call)) error {
	k.Caller = k
	c.mu.Lock()
	start(c.engine, time.Now(), &k.Call)
	var direct transport.Direct
	reserved := false
	// A goroutine that nothing but Close could interrupt may as well carry its own request.
	if send := c.engine.Effects.Send; ctx.Done() == nil && len(send) == 1 && send[0] == k.OwnRequest() {
		direct, reserved = c.transport.Reserve(send[0])
		if reserved {
			send[0], c.engine.Effects.Send = nil, send[:0]
		}
	}
	c.applyLocked()
	if k.finished {
		c.mu.Unlock()
		return k.Err
	}
	k.done = make(chan struct{})
	c.mu.Unlock()

	if reserved {
		c.transport.SendDirect(direct)
	}
	select {
	case <-k.done:
	case <-ctx.Done():
		cause := ctx.Err()
		c.step(func(now time.Time) { c.engine.Cancel(now, &k.Call, cause) })
		<-k.done
	}
	return k.Err
}

// acquire takes a lock for the operation op, and tells the observer.
func (c *Client) acquire(ctx context.Context, op, name, key string, o *acquireOptions) (*Lease, error) {
	var start time.Time
	event := Event{Kind: EventWaiting, Name: name, Mode: modeOf(o.Limit)}
	if c.observed() {
		start = time.Now()
		c.observe(ctx, event)
	}
	lease, err := c.obtain(ctx, name, key, o)
	err = c.fail(op, name, err)
	if c.observed() {
		event.Kind, event.Elapsed, event.Err = EventFailed, time.Since(start), err
		if err == nil {
			event.Kind, event.Token = EventAcquired, lease.Token()
		}
		c.observe(ctx, event)
	}
	return lease, err
}

func (c *Client) obtain(ctx context.Context, name, key string, o *acquireOptions) (*Lease, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	if o.bad != nil {
		return nil, o.bad
	}
	lease := c.newLease(ctx)
	k := &call{Call: engine.Call{Lease: &lease.state, Name: name, Key: key, Options: o.Options, Cancelled: ctx.Err()}}
	k.Deadline, _ = ctx.Deadline()
	if k.TTL == 0 {
		k.TTL = c.ttl
	}
	for l := lease.outer; l != nil; l = l.outer {
		if l.client == c && l.state.Key() == key {
			k.Under = append(k.Under, &l.state)
		}
	}
	if err := c.run(ctx, k, (*engine.Engine).Acquire); err != nil {
		return nil, err
	}
	if k.Outage != nil {
		c.logNow(slog.LevelWarn, "using a local lock", slog.String("name", name), slog.Any("error", k.Outage))
		c.observe(ctx, Event{Kind: EventFallback, Name: name, Mode: modeOf(o.Limit), Err: k.Outage})
	}
	return lease, nil
}

// unlock ends one of c's leases. The observer hears of that once the store has answered, since only
// then is it known whether the lock was held to the end.
func (c *Client) unlock(l *Lease) error {
	err := c.run(context.Background(), &call{Call: engine.Call{Lease: &l.state}}, (*engine.Engine).Unlock)
	if c.observed() && !errors.Is(err, ErrNotHeld) {
		l.reportEnd()
	}
	return err
}

// read makes one call to the driver that is not batched. See transport.Transport.Read.
func (c *Client) read(ctx context.Context, do func(context.Context) error) error {
	return c.readWithin(ctx, c.timeout, c.draining, do)
}

func (c *Client) readWithin(ctx context.Context, limit time.Duration, closed <-chan struct{}, do func(context.Context) error) error {
	if isClosed(closed) {
		return ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return c.transport.Read(ctx, closed, limit, do)
}
