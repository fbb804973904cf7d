package anylock

import (
	"context"

	"github.com/anylock/anylock/internal/layout"
)

type leaseKey struct{}

// A leaseContext carries a lease, which leads on to the others in the context.
type leaseContext struct {
	context.Context
	lease *Lease
}

func (c *leaseContext) Value(key any) any {
	if key == (leaseKey{}) {
		return c.lease
	}
	return c.Context.Value(key)
}

func innermost(ctx context.Context) *Lease {
	l, _ := ctx.Value(leaseKey{}).(*Lease)
	return l
}

// FromContext returns the innermost lease on name that ctx carries. It may have
// ended; see [Lease.Err].
func FromContext(ctx context.Context, name string) (*Lease, bool) {
	for l := innermost(ctx); l != nil; l = l.outer {
		if l.state.Key() == layout.LockName(name) {
			return l, true
		}
	}
	return nil, false
}

// Current returns the innermost lease that ctx carries, on any name. Under [Client.Once]
// that is the key's. It may have ended; see [Lease.Err].
func Current(ctx context.Context) (*Lease, bool) {
	l := innermost(ctx)
	return l, l != nil
}

// Check returns nil if ctx carries leases and all of them are still held. Call it
// just before a step that must not be taken without the lock. It gives
// [ErrNotHeld] if there are none.
func Check(ctx context.Context) error {
	l := innermost(ctx)
	if l == nil {
		return &Error{Op: "check", Err: ErrNotHeld}
	}
	for ; l != nil; l = l.outer {
		if err := l.Err(); err != nil {
			return err
		}
	}
	return nil
}

// WithoutLeases returns a context that hides the leases that ctx carries, so an acquire under it waits
// for them and does not re-enter them. Use it for a goroutine that you start under [Do]. It still ends
// when ctx does.
func WithoutLeases(ctx context.Context) context.Context {
	return &leaseContext{Context: ctx}
}
