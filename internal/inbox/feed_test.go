package inbox

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFeedThatIsRefusedIsTriedRarelyAndOnlyForWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int32
		b := New(func(context.Context, func(), func(string)) { tries.Add(1) })
		defer func() { <-b.Stop() }()
		waitFor := func(d time.Duration) int32 {
			for end := time.Now().Add(d); time.Now().Before(end); {
				b.Wait(t.Context(), "claim", b.Mark(), time.Hour)
			}
			synctest.Wait()
			return tries.Swap(0)
		}
		if n := waitFor(time.Minute); n > 20 {
			t.Errorf("%d tries in the first minute", n)
		}
		time.Sleep(time.Hour)
		if n := tries.Swap(0); n > 0 {
			t.Errorf("%d tries while no claim waited", n)
		}
		if n := waitFor(time.Second); n != 1 {
			t.Errorf("%d tries when a claim waited again, want 1", n)
		}
	})
}
