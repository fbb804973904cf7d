package anylock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
)

// A Lease is the right to a lock, from its grant until it is unlocked or lost.
// It renews itself. Its methods are safe for concurrent use.
type Lease struct {
	hold   *hold
	outer  *Lease     // the next lease outwards in ctx, on any name
	parent *Lease     // the lease that this one re-enters, if any
	limit  int        // as the acquire asked
	since  *time.Time // set only for an observer
	asked  sync.Once  // for its context

	// Client.mu guards the rest.
	ctx      leaseContext // has the acquire's ctx until cancel is set
	cancel   context.CancelCauseFunc
	err      error // why it ended
	unlocked bool
	inner    int32               // re-entries directly under it that have not left
	gate     *semaphore.Weighted // at which those take turns
}

func (h *hold) newLease(k *call, parent *Lease) *Lease {
	l := &Lease{hold: h, outer: k.outer, parent: parent, limit: k.limit()}
	l.ctx = leaseContext{k.ctx, l}
	if l.client().observer != nil {
		l.since = new(time.Now())
	}
	h.leases = append(h.leases, l)
	return l
}

// Name returns the lock's name.
func (l *Lease) Name() string { return l.hold.name }

// Token returns the fencing token. That of an exclusive lease is greater than
// every earlier holder's, so a resource that refuses tokens lower than the
// highest it has seen is safe from a holder that was paused. Tokens use 63 bits:
// give them to JSON as strings.
func (l *Lease) Token() int64 { return l.hold.token }

// TTL returns the TTL that the store really applies.
func (l *Lease) TTL() time.Duration { return l.hold.claim.applied }

// Context returns a context that ends when the lease does, with the cause that
// [Lease.Err] gives. It has the values of the acquire's ctx, but not its
// deadline or cancellation. An acquire of the same name under it re-enters.
func (l *Lease) Context() context.Context {
	l.asked.Do(func() { // many leases never are
		c := l.client()
		c.mu.Lock()
		defer c.mu.Unlock()
		l.ctx.Context, l.cancel = context.WithCancelCause(context.WithoutCancel(l.ctx.Context))
		if l.err != nil {
			l.cancel(l.err)
		}
	})
	return &l.ctx
}

// Err returns nil while the lease is held. After that it returns an error that
// matches [ErrLost], [ErrNotHeld] or [ErrClosed]. It reads the clock, so it is
// right even straight after the process was paused.
func (l *Lease) Err() error {
	c := l.client()
	c.mu.Lock()
	defer c.unlockAndTell()
	_ = l.hold.check(time.Now()) // sets l.err
	if l.unlocked && errors.Is(l.err, ErrNotHeld) {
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
	return l.client().fail("set value", l.Name(), l.setValue(ctx, bytes.Clone(v)))
}

func (l *Lease) setValue(ctx context.Context, v []byte) error {
	if err := checkValue(v); err != nil {
		return err
	}
	c, cl := l.client(), l.hold.claim
	if cl.local {
		return fmt.Errorf("%w: the lease is local", ErrUnavailable)
	}
	cl.endTurn()
	request := cl.snapshot()
	request.Value = v
	var held bool
	if err := c.request(ctx, func(ctx context.Context) (err error) {
		held, err = c.conn.SetValue(ctx, request)
		return err
	}); err != nil {
		return err
	}
	if !held {
		c.renewed(cl, request.Seq, backend.Renewal{})
		return errRemoved
	}
	return nil
}

func (l *Lease) client() *Client { return l.hold.claim.client }

func (l *Lease) end(cause error) {
	if l.err == nil {
		if l.err = cause; l.cancel != nil {
			l.cancel(cause)
		}
		l.tellEnd()
	}
}
