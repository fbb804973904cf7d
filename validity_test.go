package anylock_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/memory"
)

func TestALateRenewalRevivesNoLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		answer := make(chan struct{})
		link.onRenewal = func(backend.Claim) { <-answer }
		held := lock(t, c, "x")
		time.Sleep(ttl / 3)
		anylock.StallTimers(c)
		time.Sleep(ttl * 2 / 3)
		close(answer)
		synctest.Wait()
		is(t, held.Err(), anylock.ErrLost)
	})
}

func TestAWaitersRenewalDoesNotExtendItsGrant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		a, _ := connect(t, store)
		b, link := connect(t, store)
		answer := make(chan struct{})
		link.onRenewal = func(backend.Claim) { <-answer }
		first := lock(t, a, "x")
		granted := lockLater(t.Context(), b, "x")
		time.Sleep(ttl / 3)
		link.silent.Store(true)
		is(t, a.Unlock(t.Context(), first), nil)
		held := <-granted
		close(answer)
		time.Sleep(ttl*9/10 - ttl/3)
		is(t, held.Err(), anylock.ErrLost)
	})
}

func TestAWaiterThatLapsedQueuesAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		a, _ := connect(t, store)
		b, link := connect(t, store)
		wake := make(chan struct{})
		link.onStanding = func(s *backend.Standing) { // as from a store whose Check extends a claim
			s.From, s.Wait = time.Now(), waitFor(wake)
		}
		first := lock(t, a, "x")
		granted := lockLater(t.Context(), b, "x")
		anylock.StallTimers(b)
		time.Sleep(ttl * 95 / 100)
		is(t, a.Unlock(t.Context(), first), nil)
		close(wake)
		if <-granted; link.count("Acquire") != 2 {
			t.Error("the lease is on the claim that lapsed")
		}
	})
}

func TestTheStoresGrantWaitsForALocalLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		a, _ := connect(t, store)
		b, link := connect(t, store, anylock.WithDefaultTTL(time.Minute))
		first := lock(t, a, "x")
		granted := lockLater(t.Context(), b, "x")
		link.silent.Store(true)
		local := lock(t, b, "x", anylock.LocalFallback())
		link.silent.Store(false)
		is(t, a.Unlock(t.Context(), first), nil)
		if time.Sleep(ttl); len(granted) > 0 {
			t.Fatal("the store's grant came beside the local lease")
		}
		is(t, b.Unlock(t.Context(), local), nil)
		takes(t, 0, time.Second, "the store's grant", func() { <-granted })
	})
}
