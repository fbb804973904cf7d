package anylock_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/memory"
)

func TestAHoldersAgeLeavesOutItsWait(t *testing.T) {
	for _, valueAfter := range []time.Duration{0, 100 * time.Millisecond, 510 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			store := memory.New()
			first, _ := connect(t, store)
			held := lock(t, first, "x")
			time.AfterFunc(100*time.Second, func() { first.Unlock(t.Context(), held) })
			c := connectBy(t, &link{latency: 40 * time.Millisecond, onValue: func(value []byte) {
				if string(value) == "first" { // so that a later write could overtake it
					time.Sleep(300 * time.Millisecond)
				}
			}}, store)
			lease, err := c.Lock(t.Context(), "x", anylock.WithValue([]byte("first")))
			is(t, err, nil)
			granted, want := time.Now(), "first"
			if time.Sleep(valueAfter); valueAfter > 0 {
				want = "second"
				is(t, lock(t, c, "y").SetValue(t.Context(), nil), nil)
				is(t, lease.SetValue(t.Context(), []byte(want)), nil)
			}
			time.Sleep(2 * time.Second)
			status, err := first.Inspect(t.Context(), "x")
			if is(t, err, nil); !status.Holders[0].Since.Equal(granted) || string(status.Holders[0].Value) != want {
				t.Errorf("the holder is %+v, and was granted at %v", status.Holders[0], granted)
			}
		})
	}
}

func TestExpiresIsWhenTheNextCanBeGranted(t *testing.T) {
	for name, lose := range map[string]func(*link) anylock.Option{
		"an outage": func(l *link) anylock.Option {
			time.AfterFunc(ttl, func() { l.silent.Store(true) })
			return nil
		},
		"the longest hold": func(*link) anylock.Option { return anylock.WithMaxHold(2 * ttl) },
	} {
		synctest.Test(t, func(t *testing.T) {
			store := memory.New()
			c, l := connect(t, store)
			next, _ := connect(t, store)
			lease := lock(t, c, "x", lose(l))
			<-lease.Context().Done()
			expires := lease.Expires()
			grace := time.Until(expires)
			_, err := next.Lock(t.Context(), "x")
			if is(t, err, nil); time.Now().Before(expires) || time.Now().Before(lease.Expires()) || time.Since(lease.Expires()) > ttl/10 || grace < ttl/10 {
				t.Errorf("after %s the grace was %v, and the next grant came %v after it", name, grace, time.Since(expires))
			}
		})
	}
}

func TestAStuckOnceCanBeSeenAndFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		a, _ := connect(t, store)
		b, _ := connect(t, store)
		lock(t, a, "key of a lock")
		var expires time.Time
		go a.Once(t.Context(), "key", time.Hour, func(ctx context.Context) ([]byte, error) {
			<-ctx.Done()
			lease, _ := anylock.Current(ctx)
			expires = lease.Expires()
			return nil, errors.New("stopped")
		})
		synctest.Wait()
		go b.Once(t.Context(), "key", time.Hour, noResult)
		synctest.Wait()
		var listed []anylock.Status
		for status, err := range b.OnceLocks().List(t.Context(), "k") {
			is(t, err, nil)
			listed = append(listed, status)
		}
		if len(listed) != 1 || listed[0].Name != "key" || len(listed[0].Waiters) != 1 {
			t.Fatalf("the list is %+v", listed)
		}
		is(t, b.ForceUnlock(t.Context(), "key", listed[0].Holders[0].ID), anylock.ErrNotHeld)
		is(t, b.OnceLocks().ForceUnlock(t.Context(), "key", listed[0].Holders[0].ID), nil)
		time.Sleep(ttl)
		synctest.Wait()
		if _, found, _ := b.Recall(t.Context(), "key"); !found || !expires.IsZero() {
			t.Errorf("the waiter has run: %t; the removed claim expires at %v", found, expires)
		}
	})
}
