package quota_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/internal/quota"
)

func TestEachPriorityKeepsRoomFromTheLowerOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := quota.New[int](2, 3)
		enter := func(priority, want int) {
			t.Helper()
			got := 0
			for range 5 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				if q.Enter(ctx, priority) == nil {
					got++
				}
				cancel()
			}
			if got != want {
				t.Fatalf("%d requests of priority %d got in, want %d", got, priority, want)
			}
		}
		enter(0, 2)
		enter(1, 1)
		enter(2, 5)

		// These get past their own limit but not the next, and must keep nothing.
		q.Leave(0)
		enter(1, 1)
		enter(0, 0)
		q.Leave(1)
		enter(0, 1)
	})
}
