package engine

import (
	"context"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
)

// When many waiters on a name lapse together, each retires its claim and then waits for the
// pending removals. Going through all of those each time would take quadratic time.
func TestARemovalThatIsUnderWayNeedsNoExpediting(t *testing.T) {
	e := New(epoch, Config{Timeout: time.Second, NewID: func() string { return "id" }})
	acquire := func() *Call {
		k := &Call{Key: "a", Lease: &Lease{}, Options: Options{Limit: backend.Unlimited, TTL: time.Second}}
		e.Acquire(epoch, k)
		return k
	}
	first, second := acquire(), acquire()
	for _, r := range e.Effects.Send {
		r.MarkSent(epoch)
	}
	e.Cancel(epoch, first, context.Canceled)
	clearing := acquire()
	e.Cancel(epoch, second, context.Canceled)
	if clearing.state != callClearing || !clearing.lock.expedited {
		t.Errorf("the call is in state %d, and its lock's removals are expedited: %t", clearing.state, clearing.lock.expedited)
	}
}
