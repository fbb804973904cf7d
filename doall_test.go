package anylock_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/memory"
)

const roundTrip = 40 * time.Millisecond

func TestDoAllOfFreeNamesTakesFewRoundTrips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connectBy(t, &link{latency: roundTrip}, memory.New())
		takes(t, 2*roundTrip, 4*roundTrip, "DoAll of 100", func() { is(t, anylock.DoAll(t.Context(), c, numbered(100), nothing), nil) })
	})
}

// oneByOne hides that a Locker is a Client, so DoAll takes its names as the first release did.
type oneByOne struct{ anylock.Locker }

func TestDoAllHoldsNoLaterNameWhileItWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		c, other := connectBy(t, &link{latency: roundTrip}, store), connectBy(t, &link{}, store)
		held, done := lock(t, other, "b"), make(chan error)
		go func() { done <- anylock.DoAll(t.Context(), c, []string{"a", "b", "c", "d"}, nothing) }()
		time.Sleep(time.Second)
		for name, want := range map[string]error{"a": anylock.ErrLocked, "c": nil, "d": nil} {
			is(t, anylock.Do(t.Context(), other, name, nothing, anylock.WithWait(0)), want)
		}
		is(t, other.Unlock(t.Context(), held), nil)
		is(t, <-done, nil)
	})
}

func TestDoAllNeverDeadlocksWithAClientThatTakesOneByOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, names := memory.New(), numbered(8)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		var inside [8]atomic.Int32
		together(6, func(i int) {
			var l anylock.Locker = connectBy(t, &link{latency: time.Duration(1+i) * time.Millisecond}, store)
			if i%2 == 0 {
				l = oneByOne{l}
			}
			for random, n := rand.New(rand.NewPCG(uint64(i), 0)), 0; n < 100 && !t.Failed(); n++ {
				picked := random.Perm(len(names))[:2+random.IntN(5)]
				var some []string
				for _, j := range picked {
					some = append(some, names[j])
				}
				must(t, anylock.DoAll(ctx, l, some, func(context.Context) error {
					for _, j := range picked {
						if inside[j].Add(1) > 1 {
							t.Errorf("%s has two holders", names[j])
						}
						defer inside[j].Add(-1)
					}
					time.Sleep(time.Millisecond)
					return nil
				}))
			}
		})
	})
}

func TestAnObserverHearsNothingOfLocksThatDoAllGivesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		events, store := map[string][]anylock.EventKind{}, memory.New()
		c, _ := connect(t, store, anylock.WithObserver(func(_ context.Context, e anylock.Event) {
			mu.Lock()
			defer mu.Unlock()
			events[e.Name] = append(events[e.Name], e.Kind)
		}))
		other, _ := connect(t, store)
		held := lock(t, other, "b")
		time.AfterFunc(time.Second, func() { other.Unlock(t.Context(), held) })
		is(t, anylock.DoAll(t.Context(), c, []string{"a", "b", "c"}, nothing), nil)
		synctest.Wait()
		for _, name := range []string{"a", "b", "c"} {
			if want := []anylock.EventKind{anylock.EventWaiting, anylock.EventAcquired, anylock.EventReleased}; !slices.Equal(events[name], want) {
				t.Errorf("the events of %s are %v", name, events[name])
			}
		}
	})
}

func TestDoAllSaysThatItWaitsAndThatItsContextEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		start, l := time.Now(), &link{silentPart: func(name string) bool { return name == "b" }}
		c := connectBy(t, l, memory.New(), anylock.WithObserver(func(_ context.Context, e anylock.Event) {
			switch {
			case e.Kind == anylock.EventWaiting && e.Name == "a" && time.Since(start) > 0:
				t.Errorf("the wait was reported after %v", time.Since(start))
			case e.Kind == anylock.EventWaiting && e.Name == "b": // The try for b has failed by now.
				cancel()
				synctest.Wait() // The context that DoAll has derived ends a moment later.
			}
		}))
		err := anylock.DoAll(ctx, c, []string{"a", "b"}, nothing)
		is(t, err, context.Canceled)
		is(t, err, anylock.ErrUnavailable)
	})
}
