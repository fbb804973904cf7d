package anylock_test

import (
	"context"
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/memory"
)

func TestALossFoundAtUnlockIsReportedAsALoss(t *testing.T) {
	store := memory.New()
	var kinds []anylock.EventKind
	c, _ := connect(t, store, anylock.WithObserver(func(_ context.Context, e anylock.Event) { kinds = append(kinds, e.Kind) }))
	held := lock(t, c, "x")
	store.Lose("x")
	is(t, c.Unlock(t.Context(), held), anylock.ErrLost)
	is(t, held.Err(), anylock.ErrLost)
	if want := []anylock.EventKind{anylock.EventWaiting, anylock.EventAcquired, anylock.EventLost}; !slices.Equal(kinds, want) {
		t.Errorf("the events were %v, want %v", kinds, want)
	}
}

func TestAnObserversPanicIsLoggedAndSparesTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log syncedText
		var events atomic.Int64
		c, _ := connect(t, memory.New(), anylock.WithLogger(slog.New(slog.NewTextHandler(&log, nil))),
			anylock.WithObserver(func(context.Context, anylock.Event) { panic("a bad metric") }),
			anylock.WithObserver(func(context.Context, anylock.Event) { events.Add(1) }))
		is(t, anylock.Do(t.Context(), c, "x", anylock.Check), nil)
		if is(t, c.Close(), nil); events.Load() != 3 || !strings.Contains(log.String(), "a bad metric") {
			t.Errorf("the second observer had %d events, and the log is %q", events.Load(), log.String())
		}
	})
}

type blockedWriter struct{ unblock chan struct{} }

func (w blockedWriter) Write(p []byte) (int, error) {
	<-w.unblock
	return len(p), nil
}

func TestUserCodeThatBlocksCostsNoLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, unblock := memory.New(), make(chan struct{})
		defer close(unblock)
		c, _ := connect(t, store, anylock.WithLogger(slog.New(slog.NewTextHandler(blockedWriter{unblock}, nil))),
			anylock.WithObserver(func(_ context.Context, e anylock.Event) {
				if e.Kind == anylock.EventLost {
					<-unblock
				}
			}))
		lost, kept := lock(t, c, "lost"), lock(t, c, "kept")
		store.Lose("lost")
		time.Sleep(10 * ttl)
		is(t, lost.Err(), anylock.ErrLost)
		is(t, kept.Err(), nil)
		takes(t, 0, 2*timeout, "Close", func() { is(t, c.Close(), nil) })
	})
}

func TestEachLeaseOfManyEndsWithOneEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const locks = 3000
		var mu sync.Mutex
		ends := map[string]int{}
		c, link := connect(t, memory.New(), anylock.WithObserver(func(_ context.Context, e anylock.Event) {
			if e.Kind == anylock.EventLost || e.Kind == anylock.EventReleased {
				time.Sleep(time.Millisecond)
				mu.Lock()
				defer mu.Unlock()
				ends[e.Name]++
			}
		}))
		var leases []*anylock.Lease
		for i := range locks {
			leases = append(leases, lock(t, c, strconv.Itoa(i)))
		}
		link.silent.Store(true)
		time.Sleep(ttl)
		link.silent.Store(false)
		together(locks/2, func(i int) { c.Unlock(t.Context(), leases[2*i]) })
		time.Sleep(time.Minute)
		mu.Lock()
		defer mu.Unlock()
		for _, l := range leases {
			if n := ends[l.Name()]; n != 1 {
				t.Fatalf("lease %s ended with %d events", l.Name(), n)
			}
		}
	})
}

func TestAStuckObserverCostsBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unblock := make(chan struct{})
		var losses atomic.Int64
		c, _ := connect(t, memory.New(), anylock.WithObserver(func(_ context.Context, e anylock.Event) {
			if e.Kind == anylock.EventLost {
				<-unblock
				losses.Add(1)
			}
		}))
		for i := range 3000 {
			lock(t, c, strconv.Itoa(i), anylock.WithMaxHold(time.Millisecond))
			time.Sleep(10 * time.Millisecond)
		}
		close(unblock)
		if synctest.Wait(); losses.Load() != 1+1024 {
			t.Errorf("the observer had %d events, want the one that it was stuck on and 1024 more", losses.Load())
		}
	})
}

func TestCloseFromAnObserverDoesNotWaitOutTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, closed := memory.New(), make(chan struct{})
		var c *anylock.Client
		c, _ = connect(t, store, anylock.WithObserver(func(_ context.Context, e anylock.Event) {
			if e.Kind == anylock.EventLost {
				takes(t, 0, timeout/10, "Close", func() { c.Close() })
				close(closed)
			}
		}))
		lock(t, c, "x")
		store.Lose("x")
		<-closed
	})
}

func TestAnObserverThatEndsItsGoroutineGetsTheNextEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		var losses atomic.Int64
		c, _ := connect(t, store, anylock.WithObserver(func(_ context.Context, e anylock.Event) {
			if e.Kind == anylock.EventLost {
				losses.Add(1)
				runtime.Goexit()
			}
		}))
		for _, name := range []string{"a", "b"} {
			lock(t, c, name)
			store.Lose(name)
		}
		if time.Sleep(ttl); losses.Load() != 2 {
			t.Errorf("the observer heard of %d losses, want 2", losses.Load())
		}
	})
}

func TestAnOutageIsReportedWhileCallsOnlyWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, events := memory.New(), make(chan anylock.Event, 10)
		var log syncedText
		holder, _ := connect(t, store)
		c, link := connect(t, store, anylock.WithLogger(slog.New(slog.NewTextHandler(&log, nil))), anylock.WithObserver(func(_ context.Context, e anylock.Event) {
			if e.Kind == anylock.EventStoreDown || e.Kind == anylock.EventStoreUp {
				events <- e
			}
		}))
		lock(t, holder, "x")
		waiting, stop := context.WithCancel(t.Context())
		lockLater(waiting, c, "x")
		link.silent.Store(true)
		time.Sleep(ttl/4 + timeout)
		if synctest.Wait(); len(events) != 1 {
			t.Fatalf("there are %d events", len(events))
		}
		is(t, (<-events).Err, anylock.ErrUnavailable)

		time.Sleep(time.Minute)
		stop()
		time.Sleep(time.Hour) // The client has nothing left to send.
		link.silent.Store(false)
		time.Sleep(2 * timeout)
		synctest.Wait()
		if len(events) != 1 || strings.Count(log.String(), "the store is down") != 1 || strings.Count(log.String(), "the store is back") != 1 {
			t.Fatalf("there are %d more events, and the log is %q", len(events), log.String())
		}
		if e := <-events; e.Kind != anylock.EventStoreUp || e.Elapsed < time.Hour || e.Err != nil {
			t.Errorf("the last event is %+v", e)
		}
	})
}
