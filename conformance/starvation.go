package conformance

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
)

// floodsStarveNothing has so many callers of each kind that, if one kind's requests all went to the
// store at once, a renewal or a release behind them would wait for longer than it may.
func floodsStarveNothing(t *trial) {
	const ttl, perSecond = 3 * shortTTL, 100
	const callers = int(ttl / time.Second * perSecond)
	a, b := t.openBy(route{oneClaimPerName: true}, anylock.WithDefaultTTL(ttl), anylock.WithTimeout(slack)), t.open()
	t.once(b, "done", longTTL, nil, nil, true)
	t.lock(b, "busy")
	held := t.lock(a.Client, "x")

	a.tap.obstruct(rateLimit(perSecond))
	flooding, stop := context.WithCancel(t.ctx)
	defer stop()
	for _, call := range []func() error{
		func() error {
			_, err := a.TryLock(flooding, "busy", anylock.Shared())
			return err
		},
		func() error {
			_, _, err := a.Once(flooding, "done", longTTL, gives(nil, errWork), anylock.WithWait(0))
			return err
		},
		func() error {
			for _, err := range a.List(flooding, "none") {
				return err
			}
			return nil
		},
	} {
		for range callers {
			t.workers.Go(func() {
				for err := call(); flooding.Err() == nil; err = call() {
					t.expect(err == nil || errors.Is(err, anylock.ErrLocked) || errors.Is(err, anylock.ErrUnavailable), "a call of the flood gave %v", err)
				}
			})
		}
	}
	t.sleep(held.TTL())
	t.ok(held.Err())
	t.unlock(a.Client, held)
	t.free(b, "x")
}

// A blockedWriter returns when its channel is closed.
type blockedWriter <-chan struct{}

func (w blockedWriter) Write(p []byte) (int, error) {
	<-w
	return len(p), nil
}

func blockedLoggerStarvesNothing(t *trial) {
	log := slog.New(slog.NewTextHandler(blockedWriter(t.ctx.Done()), &slog.HandlerOptions{Level: slog.LevelDebug}))
	t.outlastsLosses(t.openWith(anylock.WithLogger(log)))
}

// blockedObserverStarvesNothing never returns from the event of a loss or a release.
func blockedObserverStarvesNothing(t *trial) {
	t.outlastsLosses(t.openWith(anylock.WithObserver(func(_ context.Context, e anylock.Event) {
		if e.Kind == anylock.EventLost || e.Kind == anylock.EventReleased {
			<-t.ctx.Done()
		}
	})))
}

func panickingObserverStarvesNothing(t *trial) {
	t.outlastsLosses(t.openWith(anylock.WithObserver(func(context.Context, anylock.Event) { panic("the observer's panic") })))
}

// reentrantObserverStarvesNothing asks for a lost lock and an unlocked one again, each from within the
// event of its end. That waits for the claim's release, so the release must not wait for the observer.
func reentrantObserverStarvesNothing(t *trial) {
	type fromObserver struct{}
	var a atomic.Pointer[client]
	results := make(chan error, 2)
	a.Store(t.openWith(anylock.WithObserver(func(ctx context.Context, e anylock.Event) {
		ended := e.Kind == anylock.EventLost || e.Kind == anylock.EventReleased
		if ended && (e.Name == "0" || e.Name == "kept") && ctx.Value(fromObserver{}) == nil {
			ctx = context.WithValue(t.within(2*slack), fromObserver{}, true)
			results <- anylock.Do(ctx, a.Load(), e.Name, anylock.Check)
		}
	})))
	t.outlastsLosses(a.Load())
	for range cap(results) {
		select {
		case err := <-results:
			t.expect(err == nil, "a call from an observer gave %v", err)
		case <-t.within(3 * slack).Done():
			t.fatalf("a call from an observer has not returned")
		}
	}
}

// openWith opens a client that has a short TTL and some code of the user's.
func (t *trial) openWith(userCode anylock.ClientOption) *client {
	return t.openBy(route{}, userCode, anylock.WithDefaultTTL(2*shortTTL))
}

// outlastsLosses has a client lose many locks at once, which it logs and reports from the background.
// It must go on renewing the others, and then release one.
func (t *trial) outlastsLosses(a *client) {
	// If each loss held up one try at a renewal, so many would leave no try within the TTL.
	const many = 20
	names, lost, first := make([]string, many), make([]*anylock.Lease, many), t.lock(a.Client, "first")
	t.together(many, func(i int) {
		names[i] = fmt.Sprint(i)
		lost[i] = t.lock(a.Client, names[i])
	})
	b, kept := t.open(), t.lock(a.Client, "kept")
	t.openDriver().forceAll(names)
	for _, lease := range lost {
		t.is(t.ends(lease.Context(), lease.TTL()), anylock.ErrLost, "the lease of a removed claim")
	}
	t.sleep(kept.TTL())
	t.ok(errors.Join(first.Err(), kept.Err())) // In either order of renewal, one comes after the lost.
	t.busy(b, "kept")

	// Unlock calls the observer, and so may not return. The lock must be released all the same, which
	// the tap tells from an expiry.
	waiter := t.beginAgainst(kept, b, "kept")
	t.queue(b, "kept", 1, 1)
	var released atomic.Bool
	a.tap.obstruct(func(_ context.Context, m method, send func() error) error {
		if m == methodRelease {
			released.Store(true)
		}
		return send()
	})
	t.workers.Go(func() { t.ok(a.Unlock(t.ctx, kept)) })
	next := waiter.succeeds(slack)
	t.expect(released.Load(), "the lock was not released, but expired")
	t.unlock(b, next)
}
