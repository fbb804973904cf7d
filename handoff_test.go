package anylock_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/memory"
)

func TestNoHandOffWhileAWriteMayStillLand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		first := lock(t, c, "x")
		granted := lockLater(t.Context(), c, "x")
		link.resets.Store(1)
		is(t, first.SetValue(t.Context(), []byte("the first holder's")), anylock.ErrUnavailable)
		is(t, c.Unlock(t.Context(), first), nil)
		if next := <-granted; next.Token() == first.Token()+1 {
			t.Error("the next holder has the claim that the write would change")
		}
	})
}

func TestTheNextHolderGetsItsOwnTTLAndValue(t *testing.T) {
	for _, want := range []struct {
		ttl   time.Duration
		value string
	}{{time.Minute, "first"}, {ttl, "second"}} {
		synctest.Test(t, func(t *testing.T) {
			c, _ := connect(t, memory.New())
			first := lock(t, c, "x", anylock.WithValue([]byte("first")))
			granted := lockLater(t.Context(), c, "x", anylock.WithTTL(want.ttl), anylock.WithValue([]byte(want.value)))
			is(t, c.Unlock(t.Context(), first), nil)
			next := <-granted
			status, err := c.Inspect(t.Context(), "x")
			is(t, err, nil)
			if value := string(status.Holders[0].Value); next.TTL() != want.ttl || value != want.value {
				t.Errorf("it has the TTL %v and the value %q, want %v and %q", next.TTL(), value, want.ttl, want.value)
			}
		})
	}
}

func TestAClientKeepsItsPlaceWhenOneCallGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		a, _ := connect(t, store)
		b, _ := connect(t, store)
		impatient, giveUp := context.WithCancel(t.Context())
		first := lock(t, a, "x")
		lockLater(impatient, a, "x")
		patient := lockLater(t.Context(), a, "x")
		second := lockLater(t.Context(), b, "x", anylock.Fair())
		time.Sleep(time.Second) // past a's turn
		is(t, a.Unlock(t.Context(), first), nil)
		time.Sleep(time.Second)
		lockLater(t.Context(), b, "x", anylock.Fair())
		giveUp()
		time.Sleep(time.Second)
		is(t, b.Unlock(t.Context(), <-second), nil)
		if time.Sleep(time.Second); len(patient) == 0 {
			t.Error("a call that queued later went first")
		}
	})
}
