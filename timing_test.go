package anylock_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/memory"
)

// The conformance suite allows for a busy machine. These tests have a fake clock, and
// hold the client to the exact bounds.

func atEachPhase(t *testing.T, test func(t *testing.T, phase time.Duration)) {
	for phase := time.Duration(0); phase < ttl/2; phase += ttl / 97 {
		synctest.Test(t, func(t *testing.T) { test(t, phase) })
	}
}

func (l *link) beSilentFor(d time.Duration) {
	l.silent.Store(true)
	time.Sleep(d)
	l.silent.Store(false)
}

func TestAnOutageOfHalfTheTTLLosesNothing(t *testing.T) {
	// The last is beyond the promise, and shows that a slower link still has some margin.
	for _, c := range []struct{ latency, outage time.Duration }{{0, ttl / 2}, {ttl / 12, ttl / 2}, {ttl / 5, ttl / 3}} {
		atEachPhase(t, func(t *testing.T, phase time.Duration) {
			link := &link{latency: c.latency}
			client := connectBy(t, link, memory.New(), anylock.WithTimeout(ttl/4))
			lock(t, client, "first") // sets the beat of the renewals
			time.Sleep(phase / 3)
			held := lock(t, client, "x")
			time.Sleep(phase)
			link.beSilentFor(c.outage - time.Nanosecond)
			time.Sleep(ttl)
			is(t, held.Err(), nil)
		})
	}
}

func TestAnOutageLosesNoShortLeaseAmongLongOnes(t *testing.T) {
	const short = time.Second
	atEachPhase(t, func(t *testing.T, phase time.Duration) {
		c, link := connect(t, memory.New())
		for i := range 30 { // so that one of them is due at every beat
			lock(t, c, fmt.Sprint(i))
			time.Sleep(ttl / 120)
		}
		held := lock(t, c, "x", anylock.WithTTL(short))
		time.Sleep(short + phase/7)
		link.beSilentFor(short/2 - time.Nanosecond)
		time.Sleep(short)
		is(t, held.Err(), nil)
	})
}

func TestALeaseOutlastsAPoolOfDeadConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		held := lock(t, c, "x")
		link.hangs.Store(10)
		time.Sleep(2 * ttl)
		is(t, held.Err(), nil)
	})
}

// More renewals would slow the store further, until all its clients lost their locks.
func TestASlowStoreGetsNoMoreRenewalsThanAQuickOne(t *testing.T) {
	renewals := func(latency time.Duration) (n int) {
		synctest.Test(t, func(t *testing.T) {
			link := &link{latency: latency}
			held := lock(t, connectBy(t, link, memory.New(), anylock.WithTimeout(ttl)), "x")
			time.Sleep(10 * ttl)
			is(t, held.Err(), nil)
			n = link.count("Renew")
		})
		return n
	}
	quick := renewals(0)
	for _, latency := range []time.Duration{ttl / 10, ttl / 5, ttl / 3} {
		if slow := renewals(latency); slow > quick+1 { // it is held for longer by one request
			t.Errorf("a store that takes %v got %d renewals, and a quick one %d", latency, slow, quick)
		}
	}
}

func TestTheHolderLearnsATenthOfTheTTLEarly(t *testing.T) {
	atEachPhase(t, func(t *testing.T, phase time.Duration) {
		store := memory.New()
		a, link := connect(t, store)
		b, _ := connect(t, store)
		held := lock(t, a, "x")
		time.Sleep(phase)
		link.silent.Store(true)
		takes(t, ttl/2, ttl, "the notice of loss", func() { <-held.Context().Done() })
		is(t, context.Cause(held.Context()), anylock.ErrLost)
		link.silent.Store(false)
		takes(t, ttl/10, ttl/4, "the next grant", func() { lock(t, b, "x") })
	})
}

func TestARemovalIsReportedWithinTheTTL(t *testing.T) {
	atEachPhase(t, func(t *testing.T, phase time.Duration) {
		store := memory.New()
		c, _ := connect(t, store)
		held := lock(t, c, "x")
		time.Sleep(phase)
		store.Lose("x")
		takes(t, 0, ttl/4, "the notice of loss", func() { <-held.Context().Done() })
	})
}

func TestCallsKeepTheirDeadlinesOnASilentStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		ctx, held := t.Context(), lock(t, c, "held")
		lock(t, c, "kept")
		link.silent.Store(true)
		takes(t, time.Second, time.Second+50*time.Millisecond, "Lock", func() {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			_, err := c.Lock(ctx, "a")
			is(t, err, context.DeadlineExceeded)
		})
		takes(t, timeout, timeout, "Unlock", func() { is(t, c.Unlock(ctx, held), anylock.ErrUnavailable) })
		takes(t, time.Second, time.Second+timeout, "TryLockTimeout", func() {
			_, err := c.TryLockTimeout(ctx, "b", time.Second)
			is(t, err, anylock.ErrUnavailable)
		})
		takes(t, 0, 50*time.Millisecond, "TryLock on a store known to be down", func() {
			_, err := c.TryLock(ctx, "c")
			is(t, err, anylock.ErrUnavailable)
		})
		takes(t, 0, 50*time.Millisecond, "a fallback on a store known to be down", func() { lock(t, c, "d", anylock.LocalFallback()) })
		takes(t, 0, 2*timeout, "Close", func() { is(t, c.Close(), anylock.ErrUnavailable) })
	})
}

func TestMaxHoldKeepsTheClaimForOneMoreTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := connect(t, memory.New())
		held := lock(t, c, "x", anylock.WithMaxHold(time.Minute))
		takes(t, time.Minute, time.Minute, "the lease", func() { <-held.Context().Done() })
		takes(t, ttl, ttl, "the next grant", func() { lock(t, c, "x") })
	})
}

func TestNothingIsSentOnceAllIsUnlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		for range 1000 {
			is(t, c.Unlock(t.Context(), lock(t, c, "x")), nil)
		}
		time.Sleep(10 * ttl)
		if n := link.requests.Load(); n != 2000 {
			t.Errorf("1000 pairs made %d requests", n)
		}
	})
}
