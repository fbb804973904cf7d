package anylock

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/engine"
)

// A Lease is the right to a lock, from its grant until it is unlocked or lost.
// It renews itself. Its methods are safe for concurrent use.
type Lease struct {
	client *Client
	outer  *Lease    // the next lease outwards in the acquire's ctx, on any name
	stamp  *stamp    // nil unless it has waited long
	ctxSet sync.Once // Most leases are never asked for a context, so it is made on demand.

	// Client.mu guards the rest.
	reported bool // the observer has been told of its end
	// undisclosed is set while DoAll may still give the lease back, and the observer knows nothing of it.
	undisclosed bool

	state  engine.Lease
	ctx    leaseContext // wraps the acquire's ctx until cancel is set
	cancel context.CancelCauseFunc
	err    error         // why it has ended
	length time.Duration // from its grant to its end, if there is an observer
}

func (c *Client) newLease(ctx context.Context) *Lease {
	l := &Lease{client: c, outer: innermost(ctx)}
	l.ctx, l.state.Holder = leaseContext{ctx, l}, (*holder)(l)
	return l
}

// Name returns the lock's name.
func (l *Lease) Name() string { return l.state.Name() }

// Token returns the fencing token. An exclusive lease's token is greater than every earlier holder's,
// so a resource that refuses tokens lower than the highest it has seen is safe from a holder that was
// paused. Tokens use 63 bits: give them to JSON as strings.
func (l *Lease) Token() int64 { return l.state.Token() }

// TTL returns the TTL that the store really applies.
func (l *Lease) TTL() time.Duration { return l.state.TTL() }

// Expires returns the earliest time at which anyone else can be granted the lock if the lease is not
// unlocked, by the monotonic clock. Renewals move it. A holder whose lease is lost has until then to
// stop, which leaves about a tenth of the TTL after an outage, and most of a TTL after [WithMaxHold].
// It is zero if the claim has been removed, or the lease is unlocked or local.
func (l *Lease) Expires() (at time.Time) {
	l.client.step(func(time.Time) { at = l.state.Expires() })
	return at
}

// Local says whether the lease came from [LocalFallback]. Other processes may
// then hold the lock too, and the token is 0.
func (l *Lease) Local() bool { return l.state.Local() }

// Context returns a context that ends when the lease does, with the cause that [Lease.Err] gives at
// that moment. It has the values of the acquire's ctx, but not its deadline or cancellation. An
// acquire of the same name under it re-enters.
func (l *Lease) Context() context.Context {
	l.ctxSet.Do(func() {
		// The user's context is not called under the mutex.
		ctx, cancel := context.WithCancelCause(context.WithoutCancel(l.ctx.Context))
		l.client.mu.Lock()
		defer l.client.mu.Unlock()
		l.ctx.Context, l.cancel = ctx, cancel
		if l.err != nil {
			cancel(l.err)
		}
	})
	return &l.ctx
}

// Err returns nil while the lease is held. After that it returns an error that
// matches [ErrLost], [ErrNotHeld] or [ErrClosed]. It reads the clock, so it is
// right even straight after the process was paused. If Unlock finds that the
// lock had been lost, Err gives ErrLost from then on.
func (l *Lease) Err() error {
	c := l.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.engine.Check(time.Now(), &l.state) == nil {
		return nil
	}
	c.applyLocked()
	if errors.Is(l.err, ErrNotHeld) {
		return c.fail("hold", l.Name(), l.err)
	}
	return l.err
}

// SetValue replaces the value that [Client.Inspect] shows for the lease's claim,
// which has at most 4 KiB. After [ErrUnavailable] either value may show.
func (l *Lease) SetValue(ctx context.Context, v []byte) error {
	if err := l.Err(); err != nil {
		return err
	}
	return l.client.fail("set value", l.Name(), l.setValue(ctx, bytes.Clone(v)))
}

func (l *Lease) setValue(ctx context.Context, v []byte) error {
	if err := errors.Join(checkValue(v), ctx.Err()); err != nil {
		return err
	}
	if err := l.forestallStamp(ctx); err != nil {
		return err
	}
	return l.write(func(cl backend.Claim) (engine.WriteOutcome, error) {
		cl.Value = v
		held, err := l.client.transport.Write(ctx, l.client.closing, func(ctx context.Context) (bool, error) { return l.client.conn.SetValue(ctx, cl) })
		return ifHeld(held, engine.Changed), err
	})
}

func ifHeld(held bool, outcome engine.WriteOutcome) engine.WriteOutcome {
	if !held {
		return engine.Refused
	}
	return outcome
}

// write makes one write to the store under the lease's claim.
func (l *Lease) write(do func(backend.Claim) (engine.WriteOutcome, error)) (err error) {
	c := l.client
	var claim backend.Claim
	if c.step(func(time.Time) { claim, err = c.engine.BeginWrite(&l.state) }); err != nil {
		return err
	}
	outcome, err := do(claim)
	if err != nil {
		outcome = engine.Changed
	} else if outcome == engine.Refused {
		err = engine.ErrRemoved
	}
	c.step(func(now time.Time) { c.engine.EndWrite(now, &l.state, outcome) })
	return err
}

// A holder is a Lease as the engine's effects see it. It keeps End out of the public API.
type holder Lease

// End implements engine.Holder. It is called under Client.mu.
func (h *holder) End() {
	l, c := (*Lease)(h), h.client
	unlocked, cause := l.state.Ended()
	if l.err == nil && c.observed() {
		l.length = time.Since(l.state.Since())
	}
	l.err = cause
	if !errors.Is(cause, ErrNotHeld) { // An ordinary Unlock saves the allocation.
		l.err = c.fail("hold", l.Name(), cause)
	}
	if l.cancel != nil {
		l.cancel(l.err)
	}
	if c.observed() && !unlocked {
		c.events.post(l.reportEnd)
	}
}

// disclose lets the observer hear of the lease's end. If that has come already, it does so at Unlock.
func (l *Lease) disclose() {
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	l.undisclosed = false
}

// reportEnd tells the observer that the lease has ended, unless it has been told.
func (l *Lease) reportEnd() {
	c := l.client
	c.mu.Lock()
	err, length, unreported := l.err, l.length, l.err != nil && !l.reported && !l.undisclosed
	l.reported = l.reported || unreported
	c.mu.Unlock()
	if !unreported {
		return
	}
	e := Event{Kind: EventReleased, Name: l.Name(), Mode: modeOf(l.state.Limit()), Token: l.Token(), Elapsed: length}
	if errors.Is(err, ErrLost) {
		e.Kind, e.Err = EventLost, err
	}
	c.observe(l.Context(), e)
}
