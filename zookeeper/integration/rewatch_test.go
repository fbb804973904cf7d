package integration

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

// testReconnectWithWatches has replies arrive while the watches are being restored. It needs the
// race detector to show all that can go wrong.
func testReconnectWithWatches(t *testing.T, s *servers.Store) {
	link := storetest.Relay(t, s.Nodes[0].Addr)
	a, b := storetest.Open(t, s.URL()+"?ttl=40"), storetest.Open(t, s.URLVia(link.Addr())+"?ttl=40&timeout=20")
	var held []*anylock.Lease
	var waiters []func() *anylock.Lease
	for i := range 200 {
		name := fmt.Sprint("rewatched", i)
		held, waiters = append(held, storetest.Lock(t, a, name)), append(waiters, storetest.Begin(t, b, name))
	}
	storetest.Queue(t, a, "rewatched199", 1)

	ctx, stop := context.WithCancel(t.Context())
	var pinging sync.WaitGroup
	for range 4 {
		pinging.Go(func() {
			for ctx.Err() == nil {
				_ = b.Ping(ctx) // a reset fails some
			}
		})
	}
	for range 40 {
		link.Reset()
		for reconnected := storetest.Within(t); b.Ping(reconnected) != nil; {
			storetest.Must(t, reconnected.Err())
		}
	}
	stop()
	pinging.Wait()

	for i, granted := range waiters {
		storetest.Must(t, a.Unlock(t.Context(), held[i]))
		granted()
	}
}
