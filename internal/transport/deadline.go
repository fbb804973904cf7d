package transport

import (
	"context"
	"sync/atomic"
	"time"
)

// sharedPart is the part of the timeout by which a request's deadline may come early.
const sharedPart = 256

// deadlines lets requests that leave at nearly the same time share a context. One for each would
// cost four allocations and a timer, and setting a timer may wake a thread.
type deadlines struct {
	parent    context.Context
	tolerance time.Duration
	last      atomic.Pointer[deadline]
}

type deadline struct {
	ctx    context.Context
	at     time.Time
	cancel context.CancelFunc // The deadline or the parent ends ctx, so nothing calls this.
}

// by returns a context that ends at the given time, or within the tolerance before it.
func (d *deadlines) by(at time.Time) context.Context {
	last := d.last.Load()
	if last == nil || at.Before(last.at) || at.Sub(last.at) > d.tolerance {
		last = &deadline{at: at}
		last.ctx, last.cancel = context.WithDeadline(d.parent, at)
		d.last.Store(last)
	}
	return last.ctx
}
