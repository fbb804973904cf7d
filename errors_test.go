package anylock_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/memory"
)

func TestMisuseIsNamed(t *testing.T) {
	store := memory.New()
	a, _ := connect(t, store)
	b, _ := connect(t, store)
	reader := lock(t, a, "x", anylock.Shared())
	_, err := a.Lock(reader.Context(), "x")
	says(t, err, anylock.ErrDeadlock, "cannot be upgraded")
	says(t, b.Unlock(t.Context(), reader), anylock.ErrNotHeld, "another client")
	is(t, a.Unlock(t.Context(), reader), nil)
	says(t, a.Unlock(t.Context(), reader), anylock.ErrNotHeld, "already unlocked")
}

func TestALockThatTimesOutSaysWhatItWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		holder, _ := connect(t, store)
		c, link := connect(t, store)
		timesOut := func(c *anylock.Client, name, want string, opts ...anylock.Option) {
			together(3, func(i int) { // a leader, and followers that end before and after it
				time.Sleep(time.Duration(i) * time.Millisecond)
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration([]int{200, 100, 300}[i])*time.Millisecond)
				defer cancel()
				_, err := c.Lock(ctx, name, opts...)
				says(t, err, context.DeadlineExceeded, want)
			})
		}
		lock(t, holder, "x")
		timesOut(holder, "x", "waiting for a holder")
		timesOut(c, "x", "waiting for a holder")
		timesOut(c, "x", "waiting for a holder", anylock.Fair())
		link.latency = time.Second
		timesOut(c, "free", "before the store had answered", anylock.Fair())
	})
}

func TestABusyLockIsNotCalledAnOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		holder, _ := connect(t, store)
		lock(t, holder, "x")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		// The second waiter's last look waits for the first's, until it is too late to be answered.
		wakeUps := make(chan struct{})
		time.AfterFunc(940*time.Millisecond, func() { wakeUps <- struct{}{} })
		time.AfterFunc(950*time.Millisecond, func() { wakeUps <- struct{}{} })
		c := connectBy(t, &link{latency: 40 * time.Millisecond, onStanding: func(s *backend.Standing) {
			s.Wait = func(ctx context.Context) (int64, error) {
				pace.Sleep(ctx, time.Hour, wakeUps)
				return 0, nil
			}
		}}, store)
		together(2, func(i int) {
			time.Sleep(time.Duration(i) * 100 * time.Millisecond)
			_, err := c.Lock(ctx, "x", anylock.Fair())
			says(t, err, context.DeadlineExceeded, "waiting for a holder")
		})
	})
}

func TestAKnownOutageIsNotCalledOverload(t *testing.T) {
	atEachPhase(t, func(t *testing.T, phase time.Duration) {
		store := memory.New()
		holder, _ := connect(t, store)
		lock(t, holder, "x")
		c, link := connect(t, store)
		time.AfterFunc(time.Second, func() { link.silent.Store(true) })
		ctx, cancel := context.WithTimeout(t.Context(), 2*ttl+phase)
		defer cancel()
		_, err := c.Lock(ctx, "x")
		if is(t, err, anylock.ErrUnavailable); errors.Is(err, anylock.ErrOverloaded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAWaiterOutlastsOnlyAShortRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		holder, _ := connect(t, store)
		lock(t, holder, "x")
		c, link := connect(t, store, anylock.WithDefaultTTL(10*time.Second))
		link.onStanding = func(s *backend.Standing) { s.Wait = nil } // so that it polls
		var err error
		go func() {
			for _, d := range []time.Duration{time.Second, 3 * time.Second, 16 * time.Second} {
				time.Sleep(d)
				link.denied.Store(!link.denied.Load())
			}
		}()
		takes(t, 25*time.Second, 27*time.Second, "a wait", func() { _, err = c.Lock(t.Context(), "x") })
		is(t, err, anylock.ErrDenied)
		takes(t, 0, 0, "a new call", func() { _, err = c.Lock(t.Context(), "y") })
		is(t, err, anylock.ErrDenied)
	})
}

func TestCurrentIsTheInnermostLease(t *testing.T) {
	c, _ := connect(t, memory.New())
	is(t, anylock.Do(t.Context(), c, "outer", func(ctx context.Context) error {
		if _, ok := anylock.Current(anylock.WithoutLeases(ctx)); ok {
			t.Error("a context without leases has one")
		}
		_, _, err := c.Once(ctx, "key", time.Hour, func(ctx context.Context) ([]byte, error) {
			if lease, ok := anylock.Current(ctx); !ok || lease.Name() != "key" || lease.Token() == 0 {
				t.Errorf("got %v, %t", lease, ok)
			}
			return nil, nil
		})
		return err
	}), nil)
}
