package anylock_test

import (
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/memory"
)

func liveBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAReleasedLockKeepsNoMemory(t *testing.T) {
	const names = 20_000
	c, _ := connect(t, memory.New())
	before := liveBytes()
	for i := range names {
		is(t, c.Unlock(t.Context(), lock(t, c, strconv.Itoa(i))), nil)
	}
	if each := (liveBytes() - before) / names; each > 16 {
		t.Errorf("each name kept %d bytes", each)
	}
}

func TestAHungRequestHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		link.hangs.Store(1)
		go c.TryLock(t.Context(), "hung")
		synctest.Wait()
		takes(t, 0, 100*time.Millisecond, "another Lock", func() { lock(t, c, "x", anylock.Fair()) })
	})
}
