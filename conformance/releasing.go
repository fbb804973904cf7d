package conformance

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/relay"
)

func unlockFrees(t *trial) {
	a, b := t.open(), t.open()
	cancelled, cancel := context.WithCancel(t.ctx)
	cancel()
	for range 20 {
		t.ok(a.Unlock(cancelled, t.lock(a, "x")))
		t.free(b, "x")
	}
}

func unlockInAnOutage(t *trial) {
	a, b := t.openFragile(anylock.WithTimeout(quick)), t.open()
	held, other := t.lock(a.Client, "x"), t.lock(a.Client, "other")
	a.cut()
	start := time.Now()
	t.is(a.Unlock(t.ctx, held), anylock.ErrUnavailable, "Unlock in an outage")
	t.expect(time.Since(start) < quick+slack, "Unlock took %v", time.Since(start))
	a.eachRelay((*relay.Relay).Reset) // its request is lost
	a.heal()
	t.lock(b, "x")
	t.ok(other.Err())
}

func unlockTouchesNoOtherHold(t *trial) {
	a, b := t.open(), t.open()
	old := t.lock(a, "x")
	t.unlock(a, old)
	removed := t.lock(a, "x")
	t.ok(b.ForceUnlock(t.ctx, "x", t.queue(b, "x", 1, 0).Holders[0].ID))
	held := t.lock(b, "x")

	t.is(a.Unlock(t.ctx, nil), anylock.ErrNotHeld, "Unlock of nil")
	t.is(a.Unlock(t.ctx, old), anylock.ErrNotHeld, "a second Unlock")
	t.is(a.Unlock(t.ctx, held), anylock.ErrNotHeld, "Unlock of another client's lease")
	t.is(a.Unlock(t.ctx, removed), anylock.ErrLost, "Unlock of a removed claim")
	t.busy(a, "x")
	t.ok(held.Err())
}

var errWork = errors.New("the work failed")

func doReleases(t *trial) {
	a, b := t.open(), t.open()
	t.is(anylock.Do(t.ctx, a, "x", func(context.Context) error {
		t.busy(b, "x")
		return errWork
	}), errWork, "Do")
	t.free(b, "x")

	func() {
		defer func() { t.expect(recover() == "panic", "Do did not pass a panic on") }()
		_ = anylock.Do(t.ctx, a, "x", func(context.Context) error { panic("panic") })
	}()
	t.free(b, "x")

	err := anylock.Do(t.ctx, a, "x", func(ctx context.Context) error {
		_ = t.ends(ctx, slack)
		return errWork
	}, anylock.WithMaxHold(50*time.Millisecond))
	t.is(err, errWork, "Do")
	t.is(err, anylock.ErrLost, "Do that lost its lease")
	t.free(b, "x")
}

// churn takes and releases names, and lets a wait for each time out.
func (t *trial) churn(a, b *anylock.Client, prefix string, names int) {
	const workers = 50
	t.together(workers, func(worker int) {
		for i := worker; i < names; i += workers {
			name := prefix + strconv.Itoa(i)
			opts := [][]anylock.Option{nil, {anylock.Shared()}, {anylock.Permits(2)}}[i%3]
			held := t.lock(a, name, opts...)
			_, err := b.TryLockTimeout(t.ctx, name, 5*time.Millisecond)
			t.is(err, anylock.ErrLocked, "a wait for a held lock")
			t.unlock(a, held)
		}
	})
}

func idleNamesCostNothing(t *trial) {
	a, b := t.open(), t.open()
	t.churn(a, b, "n", 150)
	t.clean(a)
}

func errorsSayWhatFailed(t *trial) {
	a, b := t.open(), t.open()
	t.lock(a, "x")
	_, err := b.TryLock(t.ctx, "x")
	var e *anylock.Error
	t.expect(errors.As(err, &e) && e.Op == "lock" && e.Name == "x" && e.Backend == b.Backend() && e.Backend != "", "the error is %#v", err)
	for _, other := range []error{anylock.ErrLost, anylock.ErrUnavailable, anylock.ErrDenied, anylock.ErrInvalid, context.DeadlineExceeded} {
		t.expect(!errors.Is(err, other), "%v matches %v", err, other)
	}
	for _, opt := range []anylock.Option{anylock.WithTTL(time.Millisecond), anylock.WithValue(make([]byte, 4097)), anylock.WithMaxHold(-1)} {
		_, err := b.Lock(t.ctx, "y", opt)
		t.is(err, anylock.ErrInvalid, "a wrong option")
	}
}
