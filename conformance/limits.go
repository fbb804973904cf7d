package conformance

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/relay"
)

// boundedInAnOutage has many callers wait while the store is silent, and then while it
// refuses connections. A store that comes back must not be met by a flood.
func boundedInAnOutage(t *trial) {
	const callers, mostOpen, mostPerSecond = 200, 80, 200
	a := t.openFragile(anylock.WithTimeout(quick), anylock.WithDefaultTTL(shortTTL))
	t.lock(a.Client, "held")
	a.eachRelay((*relay.Relay).DropReplies)
	for i := range callers {
		t.begin(a.Client, fmt.Sprint(i))
		t.workers.Go(func() { _, _ = a.Inspect(t.ctx, fmt.Sprint(i)) })
	}
	open := 0
	for end := time.Now().Add(2 * quick); time.Now().Before(end); t.sleep(20 * time.Millisecond) {
		a.eachRelay(func(r *relay.Relay) { open = max(open, r.Connections()) })
	}
	t.figure("connections", float64(open))
	t.expect(open <= mostOpen, "one client had %d connections to a silent server", open)

	accepted := func() (n int) {
		a.eachRelay(func(r *relay.Relay) { n += r.Accepted() })
		return n / len(a.relays)
	}
	a.eachRelay((*relay.Relay).Refuse)
	t.sleep(quick) // for the back-off to grow
	before, start := accepted(), time.Now()
	t.sleep(quick)
	rate := float64(accepted()-before) / time.Since(start).Seconds()
	t.figure("connections_per_s", rate)
	t.expect(rate <= mostPerSecond, "one client made %.0f connections a second to a server that refuses them", rate)
}

// deadHolderOfManyLocks checks that a store survives the end of all that one client
// holds. An ordinary run reaches the limits on bytes sooner, by taking the longest names.
func deadHolderOfManyLocks(t *trial) {
	// With a short TTL, renewing this much would take a whole core under the race detector, and the
	// case would test the machine's speed.
	const ttl = 10 * shortTTL
	locks, padding := 2000, strings.Repeat("\xff", 500)
	if soaking() {
		locks, padding = t.store.capacity(), ""
		t.watchdog.Reset(5 * hang)
	}
	a, b := t.openFragile(anylock.WithDefaultTTL(ttl)), t.open()
	first, bystander := t.lock(a.Client, "first"), t.lock(b, "bystander")
	var held atomic.Int64
	const workers = 200
	t.together(workers, func(worker int) {
		for i := worker; i < locks; i += workers {
			_, err := a.Lock(t.ctx, fmt.Sprint(i, padding))
			if errors.Is(err, anylock.ErrInvalid) && padding != "" {
				return // the driver has refused to exceed a limit of the server's
			}
			t.ok(err)
			held.Add(1)
		}
	})
	t.figure("locks", float64(held.Load()))
	t.expect(held.Load() >= workers, "the client could take only %d locks", held.Load())
	t.ok(first.Err())

	a.cut()
	t.begin(b, "first").granted(first.TTL() + t.lateness(ttl) + recovery)
	for i := 0; i < locks; i += locks / 20 {
		t.unlock(b, t.begin(b, fmt.Sprint(i, padding)).granted(recovery))
	}
	t.unlock(b, bystander)
}
