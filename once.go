package anylock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/pace"
)

// Once runs fn unless a call with the same key has succeeded within keep, which is
// from 100 ms to 366 days. Concurrent duplicates wait, and all get the stored
// result, of at most 64 KiB. ran says whether this call ran fn.
//
// Once compares only the key, so a call that reuses a key for other work gets the first
// call's result. Package idempotency also compares an HTTP request's payload.
//
// Only success is stored, in one step with a check that the lock is still held.
// After an error or a crash the next caller runs fn, so a crash between fn's
// effect and the record repeats the effect. If fn succeeds but its result cannot
// be stored, Once returns the result, true, and an error matching [ErrUnrecorded].
//
// Keys are like lock names, and separate from them; see [Client.OnceLocks]. Give
// [WithMaxHold] if fn could hang. opts cannot include Shared, Permits
// or LocalFallback.
func (c *Client) Once(ctx context.Context, key string, keep time.Duration, fn func(context.Context) ([]byte, error), opts ...Option) (result []byte, ran bool, err error) {
	o := &onceCall{client: c, name: key, key: layout.OncePrefix + key, keep: keep, fn: fn, options: newAcquireOptions(opts)}
	if err := o.check(ctx); err != nil {
		return nil, false, c.fail("once", key, err)
	}
	start := time.Now()
	err = o.run(ctx)
	c.reportOnce(ctx, o, start, err)
	return o.result, o.ran, err
}

// A onceCall is one call of Once.
type onceCall struct {
	client    *Client
	name, key string // as the caller and the store know it
	keep      time.Duration
	fn        func(context.Context) ([]byte, error)
	options   acquireOptions

	noResult   bool // the store has said with the grant that it has none
	result     []byte
	ran        bool // this call has run fn
	recorded   bool // the store has result
	unrecorded bool // fn has succeeded, but the store may not have result
}

func (o *onceCall) run(ctx context.Context) error {
	c := o.client
	// Most duplicates come after the first has finished, and need no lock.
	err := o.recallFirst(ctx)
	if o.recorded {
		return nil
	}
	if err != nil && (!errors.Is(err, ErrUnavailable) || ctx.Err() != nil || o.options.Overdue(time.Now())) {
		err = c.fail("once", o.name, err)
		c.observe(ctx, Event{Kind: EventWaiting, Name: o.name, Mode: ModeExclusive})
		c.observe(ctx, Event{Kind: EventFailed, Name: o.name, Mode: ModeExclusive, Err: err})
		return err
	}
	for failures := 1; ; failures++ {
		lease, err := o.acquire(ctx)
		if err != nil {
			return err
		}
		err = runUnder(ctx, c, []string{o.name},
			func(work context.Context) error { return o.runUnderLease(ctx, work, lease) },
			func(context.Context, string) (*Lease, error) { return lease, nil })
		if o.recorded { // A loss that came after the record does not matter.
			return nil
		}
		if o.ran || !errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrLost) || o.options.Overdue(time.Now()) {
			return err
		}
		pace.Sleep(ctx, pace.Backoff(failures), c.draining)
	}
}

func (o *onceCall) check(ctx context.Context) error {
	switch {
	case o.fn == nil:
		return invalid("Once needs a function")
	case o.keep < backend.MinKeep || o.keep > backend.MaxKeep:
		return invalid("keep must be from 100ms to 366 days, not %v", o.keep)
	case o.options.Limit != 1 || o.options.Fallback:
		return invalid("Once cannot be combined with Shared, Permits or LocalFallback")
	case o.client.isUnder(ctx, o.key):
		return ErrDeadlock
	}
	return errors.Join(checkName(o.name), o.options.bad)
}

// isUnder says whether ctx carries a valid lease of the client's on a name in the store.
func (c *Client) isUnder(ctx context.Context, key string) bool {
	for l := innermost(ctx); l != nil; l = l.outer {
		if l.client == c && l.state.Key() == key && l.Err() == nil {
			return true
		}
	}
	return false
}

// recallFirst is recall without the lock. It waits out an overload, to which going on to take the
// lock would only add.
func (o *onceCall) recallFirst(ctx context.Context) error {
	c := o.client
	var overload error
	for failures := 1; ; failures++ {
		err := o.recall(ctx, c.attemptLimit(&o.options), c.draining)
		if err != nil && ctx.Err() != nil && overload != nil {
			return engine.WithFailure(ctx.Err(), overload)
		}
		if !errors.Is(err, ErrOverloaded) || errors.Is(err, ctx.Err()) || o.options.Overdue(time.Now()) {
			return err
		}
		overload = err
		pace.Sleep(ctx, pace.Backoff(failures), c.draining)
	}
}

func (o *onceCall) acquire(ctx context.Context) (*Lease, error) {
	c := o.client
	start, k := c.observeWait(ctx, o.name, &o.options), c.newAcquire(ctx, o.name, o.key, &o.options)
	k.SeeksResult = c.transport.BatchesResults()
	lease, err := c.obtain(ctx, k)
	o.noResult = k.SeeksResult && k.NoResult
	return c.observeResult(ctx, "once", o.name, &o.options, start, lease, err)
}

// runUnderLease does the work of Once under the key's lock. work is fn's context.
func (o *onceCall) runUnderLease(ctx, work context.Context, lease *Lease) (err error) {
	c := o.client
	if !o.noResult {
		if err := o.recall(ctx, c.timeout, c.closing); o.recorded || err != nil {
			return c.fail("once", o.name, err)
		}
	}
	if err := lease.Err(); err != nil {
		return err
	}
	o.ran = true
	if o.result, err = o.fn(work); err != nil {
		return err
	}
	if err := o.record(ctx, lease); err != nil {
		o.unrecorded = true
		return c.fail("once", o.name, fmt.Errorf("%w: %w", ErrUnrecorded, err))
	}
	o.recorded = true
	return nil
}

// recall looks for a stored result.
func (o *onceCall) recall(ctx context.Context, limit time.Duration, closed <-chan struct{}) error {
	if err := mayRead(ctx, closed); err != nil {
		return err
	}
	r, err := o.client.transport.Recall(ctx, closed, limit, o.key)
	if r.Found {
		o.result, o.recorded = r.Result, true
	}
	return err
}

// record stores the result. The work has been done, so it tries for the client's timeout
// even if ctx has ended or the client is closing, and longer until ctx ends or the lock is lost.
func (o *onceCall) record(ctx context.Context, lease *Lease) error {
	if len(o.result) > backend.MaxResult {
		return invalid("a result must be at most %d bytes, not %d", backend.MaxResult, len(o.result))
	}
	c, start, surrendered := o.client, time.Now(), false
	// A request may outlive this call, and the caller may then change its result.
	memo := backend.Memo{Result: bytes.Clone(o.result), Keep: wholeMillis(o.keep)}
	if c.transport.BatchesResults() && len(memo.Result) <= backend.MaxValue {
		c.step(func(now time.Time) { surrendered = c.engine.Surrender(now, &lease.state) })
	}
	for failures := 0; ; failures++ {
		err := lease.write(func(cl backend.Claim) (engine.WriteOutcome, error) {
			if memo.Claim = cl; surrendered && failures == 0 {
				return o.rememberAndRelease(memo)
			}
			held, err := o.remember(memo)
			if !held && err == nil && surrendered {
				held, err = o.wasRecorded(lease, memo.Result)
			}
			return ifHeld(held, engine.Unchanged), err
		})
		abandoned := ctx.Err() != nil || isClosed(c.closing) || errors.Is(lease.Err(), ErrLost)
		if !errors.Is(err, ErrUnavailable) || abandoned && time.Since(start) >= c.timeout {
			return err
		}
		time.Sleep(pace.Backoff(failures + 1))
	}
}

func (o *onceCall) rememberAndRelease(m backend.Memo) (engine.WriteOutcome, error) {
	r, err := o.client.transport.Remember(m)
	if r.Released {
		return ifHeld(r.Held, engine.Released), err
	}
	return ifHeld(r.Held, engine.Unchanged), err
}

func (o *onceCall) remember(m backend.Memo) (held bool, err error) {
	return o.client.transport.Write(context.Background(), nil, func(ctx context.Context) (bool, error) {
		return o.client.conn.Remember(ctx, m.Claim, m.Result, m.Keep)
	})
}

// wasRecorded says whether a claim is gone because its rememberAndRelease, whose answer was lost,
// has succeeded. Once the lease has lapsed, an equal result could be another holder's.
func (o *onceCall) wasRecorded(lease *Lease, result []byte) (bool, error) {
	r, err := o.client.transport.Recall(context.Background(), nil, o.client.timeout, o.key)
	return r.Found && bytes.Equal(r.Result, result) && !errors.Is(lease.Err(), ErrLost), err
}

// attemptLimit returns how long a call with these options waits for one answer of the store's.
func (c *Client) attemptLimit(o *acquireOptions) (limit time.Duration) {
	c.step(func(now time.Time) { limit = c.engine.AttemptLimit(now, &o.Options) })
	return limit
}
