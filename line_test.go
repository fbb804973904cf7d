package anylock_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/memory"
)

func TestOnlyTheFrontOfALongQueuePolls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const waiters = 500
		var answers atomic.Int64
		c := connectBy(t, &link{onStanding: func(s *backend.Standing) {
			answers.Add(1)
			s.Wait = nil
		}}, memory.New())
		held := lock(t, c, "x")
		var served []int
		var all sync.WaitGroup
		for i := range waiters {
			all.Go(func() {
				must(t, anylock.Do(t.Context(), c, "x", func(context.Context) error {
					served = append(served, i)
					return nil
				}, anylock.Fair()))
			})
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Minute)
		before := answers.Load()
		if time.Sleep(10 * time.Second); answers.Load()-before > waiters {
			t.Errorf("%d waiters were checked %d times in 10 s", waiters, answers.Load()-before)
		}
		is(t, c.Unlock(t.Context(), held), nil)
		takes(t, 0, waiters*5*time.Millisecond, "serving them", all.Wait)
		if len(served) != waiters || !slices.IsSorted(served) {
			t.Errorf("they were served in the order %v", served)
		}
	})
}

func TestAParkedCallKeepsItsLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := connect(t, memory.New())
		held := lock(t, c, "x")
		ctx, leave := context.WithCancel(t.Context())
		for range 50 {
			lockLater(ctx, c, "x", anylock.Fair())
		}
		takes(t, time.Second, time.Second, "a wait at the back", func() {
			_, err := c.Lock(t.Context(), "x", anylock.Fair(), anylock.WithWait(time.Second))
			is(t, err, anylock.ErrLocked)
		})
		last := lockLater(t.Context(), c, "x", anylock.Fair())
		leave()
		synctest.Wait()
		is(t, c.Unlock(t.Context(), held), nil)
		takes(t, 0, time.Millisecond, "a grant after all ahead have left", func() { <-last })
	})
}
