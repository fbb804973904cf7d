package anylock_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/memory"
)

func TestOneBrokenConnectionStartsNoFallback(t *testing.T) {
	for name, breakOne := range map[string]func(*link){
		"reset": func(l *link) { l.resets.Store(2) }, // an acquire, and its removal
		"hung":  func(l *link) { l.hangs.Store(1) },
	} {
		for _, wait := range []time.Duration{0, time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				store := memory.New()
				a, _ := connect(t, store)
				b, link := connect(t, store)
				lock(t, a, "x")
				breakOne(link)
				takes(t, wait, wait+timeout, "the call", func() {
					if _, err := b.TryLockTimeout(t.Context(), "x", wait, anylock.LocalFallback()); err == nil {
						t.Errorf("one %s connection gave a second holder", name)
					}
				})
			})
		}
	}
}

func TestAnOutageStartsTheFallbackWithinTheTimeout(t *testing.T) {
	for _, outage := range []struct {
		begin       func(*link)
		least, most time.Duration
	}{
		{func(l *link) { l.resets.Store(1 << 30) }, 200 * time.Millisecond, 250 * time.Millisecond},
		{func(l *link) { l.silent.Store(true) }, timeout / 2, timeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			c, link := connect(t, memory.New())
			outage.begin(link)
			takes(t, outage.least, outage.most, "the fallback", func() {
				if !lock(t, c, "x", anylock.LocalFallback(), anylock.WithWait(0)).Local() {
					t.Error("the lease is not local")
				}
			})
		})
	}
}

func TestABacklogStartsNoFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		a, _ := connect(t, store)
		b := connectBy(t, &link{latency: 200 * time.Millisecond, oneClaimPerName: true}, store)
		lock(t, a, "x")
		ctx, cancel := context.WithTimeout(t.Context(), 4*timeout)
		defer cancel()
		var granted atomic.Int64
		together(1000, func(int) {
			if _, err := b.Lock(ctx, "x", anylock.Shared(), anylock.LocalFallback()); err == nil {
				granted.Add(1)
			}
		})
		if n := granted.Load(); n > 0 {
			t.Errorf("%d readers got in beside a writer, though no request failed", n)
		}
	})
}

func TestTheStoreIsNotTakenForDownOnOldNews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &link{latency: 100 * time.Millisecond}
		c := connectBy(t, l, memory.New())
		l.silent.Store(true)
		is(t, c.Ping(t.Context()), anylock.ErrUnavailable)
		l.silent.Store(false)
		time.Sleep(3 * timeout)
		if lock(t, c, "x", anylock.LocalFallback()).Local() {
			t.Error("the lease is local, though the store answers")
		}
	})
}

func TestOneLostRequestOnASlowLinkStartsNoFallback(t *testing.T) {
	const latency = 300 * time.Millisecond
	t.Run("an acquire, with no time for a second", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			l := &link{latency: latency}
			c := connectBy(t, l, memory.New())
			l.hangs.Store(1)
			_, err := c.TryLockTimeout(t.Context(), "a", latency*5/6, anylock.LocalFallback())
			is(t, err, anylock.ErrUnavailable)
		})
	})
	t.Run("a release that two attempts wait for", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			l := &link{latency: latency}
			c := connectBy(t, l, memory.New())
			brief, cancel := context.WithTimeout(t.Context(), latency/10)
			defer cancel()
			_, err := c.Lock(brief, "a")
			is(t, err, context.DeadlineExceeded)
			l.hangs.Store(1)
			if lock(t, c, "a", anylock.LocalFallback()).Local() {
				t.Error("the lease is local")
			}
		})
	})
}

func TestAKnownOutageIsNotCalledAnOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		blamesTheStore := func(err error) {
			if !errors.Is(err, anylock.ErrUnavailable) || errors.Is(err, anylock.ErrOverloaded) {
				t.Errorf("got the error %v", err)
			}
		}
		c, l := connect(t, memory.New(), anylock.WithObserver(func(_ context.Context, e anylock.Event) {
			if e.Kind == anylock.EventFallback {
				blamesTheStore(e.Err)
			}
		}))
		l.silent.Store(true)
		for i := range 30 {
			_, err := c.TryLock(t.Context(), strconv.Itoa(i))
			blamesTheStore(err)
			lock(t, c, "local"+strconv.Itoa(i), anylock.LocalFallback())
		}
		together(100, func(int) {
			_, _, err := c.Once(t.Context(), "a", time.Hour, func(context.Context) ([]byte, error) { return nil, nil }, anylock.WithWait(0))
			blamesTheStore(err)
		})
	})
}
