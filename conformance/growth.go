package conformance

import (
	"fmt"
	"runtime"
	"time"

	"go.uber.org/goleak"

	"github.com/anylock/anylock/internal/testing/relay"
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
	const rounds, bytesPerName = 5, 64
	names := 1000
	if soaking() {
		names = 10_000
	}
	outside := goleak.IgnoreCurrent()
	a, b := t.open(), t.openFragile()
	// One auditor serves all rounds, since go-redis keeps a closed cluster client in memory for a minute.
	auditor, hangUp := t.openAuditor(t.namespace)
	defer hangUp()
	connections := func() (n int) {
		b.eachRelay(func(r *relay.Relay) { n += r.Connections() })
		return n
	}
	heapAfter := func(round int) int64 {
		t.churn(a, b.Client, fmt.Sprint(round, "/"), names)
		t.nothingListed(a)
		t.noResidueFor(auditor)
		return liveHeap()
	}
	start := time.Now()
	heap, goroutines := heapAfter(0), runtime.NumGoroutine()
	// A client keeps each request's context until its deadline, so its heap grows for one timeout.
	for round := 1; round < rounds && time.Since(start) < timeout; round++ {
		heap = heapAfter(-round)
	}

	// Pools and buffers grow for a while and then stop, but a leak grows in every round.
	for round := 1; ; round++ {
		before := heap
		heap = heapAfter(round)
		growth := (heap - before) / int64(names)
		if t.figure("heap_bytes_per_name", float64(growth)); growth <= bytesPerName {
			break
		}
		t.expect(round < rounds, "the heap grew in each of %d rounds, in the last by %d bytes for each name", rounds, growth)
	}
	// A connection pool may have grown to its limit, and no further.
	const spareConnections, spareGoroutines = 64, 150
	t.eventually(2*slack, func() error {
		if n := connections(); n > spareConnections {
			return fmt.Errorf("%d connections are open", n)
		}
		if n := runtime.NumGoroutine(); n > goroutines+spareGoroutines {
			return fmt.Errorf("goroutines grew from %d to %d", goroutines, n)
		}
		return nil
	})
	t.figure("names", float64(names))

	hangUp()
	t.ok(a.Close())
	t.ok(b.Close())
	t.eventually(slack, func() error {
		if n := connections(); n > 0 {
			return fmt.Errorf("%d connections are open after Close", n)
		}
		return nil
	})
	b.eachRelay((*relay.Relay).Close)
	if t.store.Backend != nil { // The store's client is still open, and its pool may have grown.
		return
	}
	// The case's own goroutine is the caller, which goleak leaves out.
	t.eventually(slack, func() error { return goleak.Find(outside) })
}
