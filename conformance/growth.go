package conformance

import (
	"fmt"
	"os"
	"runtime"

	"go.uber.org/goleak"

	"github.com/anylock/anylock/internal/relay"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// nothingGrows runs alone in its process, so that it can count what is there.
func nothingGrows(t *trial) {
	names := 2000
	if os.Getenv("ANYLOCK_SOAK") == "1" {
		names = 10_000
	}
	outside := goleak.IgnoreCurrent()
	a, b := t.open(), t.openFragile()
	connections := func() (n int) {
		b.eachRelay(func(r *relay.Relay) { n += r.Connections() })
		return n
	}
	t.churn(a, b.Client, "warm", 300)
	heap, goroutines := liveHeap(), runtime.NumGoroutine()

	t.churn(a, b.Client, "n", names)
	t.clean(a)
	// A connection pool may have grown to its limit, and no further.
	const spareConnections, spareGoroutines, spareHeap = 64, 300, 6 << 20
	t.eventually(2*slack, func() error {
		if n := connections(); n > spareConnections {
			return fmt.Errorf("%d connections are open", n)
		}
		if n := runtime.NumGoroutine(); n > goroutines+spareGoroutines {
			return fmt.Errorf("goroutines grew from %d to %d", goroutines, n)
		}
		if n := liveHeap(); n > heap+spareHeap {
			return fmt.Errorf("the heap grew from %d to %d bytes", heap, n)
		}
		return nil
	})
	t.figure("names", float64(names))
	t.figure("heap_growth_bytes", float64(liveHeap()-heap))

	t.ok(a.Close())
	t.ok(b.Close())
	t.eventually(slack, func() error {
		if n := connections(); n > 0 {
			return fmt.Errorf("%d connections are open after Close", n)
		}
		return nil
	})
	b.eachRelay((*relay.Relay).Close)
	// The case's own goroutine is the caller, which goleak leaves out.
	t.eventually(slack, func() error { return goleak.Find(outside) })
}
