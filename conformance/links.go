package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/relay"
)

func resetLink(t *trial) {
	a, b := t.openFragile(), t.openFragile()
	held := t.lock(a.Client, "x")
	waiter := t.beginAgainst(held, b.Client, "x")
	t.queue(a.Client, "x", 1, 1)
	for range 3 {
		a.eachRelay((*relay.Relay).Reset)
		b.eachRelay((*relay.Relay).Reset)
		waiter.stillWaits()
	}
	t.ok(held.Err())
	// The release comes while the waiter cannot hear of it.
	b.eachRelay((*relay.Relay).Refuse)
	t.eventually(slack, func() error { return a.Ping(t.ctx) })
	t.release(a.Client, held)
	t.sleep(300 * time.Millisecond)
	b.heal()
	waiter.succeeds(2 * slack)
}

// release is unlock for a link that may have just been broken.
func (t *trial) release(c *anylock.Client, lease *anylock.Lease) {
	if err := c.Unlock(t.ctx, lease); !errors.Is(err, anylock.ErrUnavailable) {
		t.ok(err)
	}
}

func lostReply(t *trial) {
	a, b := t.openFragile(anylock.WithTimeout(quick)), t.open()
	other := t.lock(a.Client, "other") // keeps a's session alive
	a.eachRelay((*relay.Relay).DropReplies)
	t.together(2, func(i int) {
		_, err := a.TryLock(t.ctx, []string{"retried", "abandoned"}[i])
		t.is(err, anylock.ErrUnavailable, "TryLock whose reply is lost")
	})
	a.heal()
	t.eventually(2*slack, func() error {
		_, err := a.TryLock(t.ctx, "retried")
		t.expect(!errors.Is(err, anylock.ErrLocked), "a retry found its own first attempt in its way")
		return err
	})
	t.lock(b, "abandoned")
	t.ok(other.Err())
}

func lateRequest(t *trial) {
	const ttl = 3 * shortTTL
	a, b := t.openFragile(anylock.WithTimeout(quick), anylock.WithDefaultTTL(ttl)), t.open()
	other := t.lock(a.Client, "other") // keeps a's session alive
	var cuts, deliveries []func()
	a.eachRelay(func(r *relay.Relay) {
		cut, deliver := r.Detain()
		cuts, deliveries = append(cuts, cut), append(deliveries, deliver)
	})
	lease, err := a.Lock(t.within(200*time.Millisecond), "x")
	if err == nil { // over a new connection
		t.release(a.Client, lease)
	}
	for _, cut := range cuts {
		cut()
	}
	t.sleep(2 * quick) // for the clean-up, which finds nothing
	for _, deliver := range deliveries {
		deliver()
	}
	t.sleep(quick / 2)
	t.begin(b, "x").granted(t.expiry(other) + slack)
	t.ok(other.Err())
}

// stalledRequest has acquires stop part of the way to the server, on connections that
// stay open, as when a host dies or a packet is lost. The rest arrives after a TTL.
func stalledRequest(t *trial) {
	b := t.openShort()
	held := t.lock(b, "x")
	value := anylock.WithValue(make([]byte, 4096)) // by whose size a relay knows the request
	var stalled []*client
	var done []chan error
	for _, percent := range []int{50, 99} {
		a := t.openFragile(anylock.WithDefaultTTL(shortTTL))
		t.free(a.Client, "warm")
		a.eachRelay(func(r *relay.Relay) { r.Stall(2048, percent) })
		result := make(chan error, 1)
		t.workers.Go(func() {
			result <- anylock.Do(t.as(t.ctx, a.Client), a.Client, "x", func(ctx context.Context) error {
				if lease, _ := anylock.FromContext(ctx, "x"); held.Err() == nil {
					return errors.New(twoHolders(held, lease, time.Now()))
				}
				return nil
			}, value)
		})
		t.eventually(slack, func() error {
			if !slices.ContainsFunc(a.relays, (*relay.Relay).Stalled) {
				return errors.New("no request has stalled")
			}
			return nil
		})
		stalled, done = append(stalled, a), append(done, result)
	}
	start := time.Now()
	other := t.open()
	t.busy(other, "x")
	t.together(8, func(worker int) { // so many names reach every counter that names share
		for i := range 8 {
			t.free(other, fmt.Sprint(worker, "/", i))
		}
	})
	t.sleep(time.Until(start.Add(held.TTL() + quick/2)))
	for _, a := range stalled {
		a.heal()
	}
	t.sleep(quick)
	t.unlock(b, held)
	for _, result := range done {
		select {
		case err := <-result:
			t.ok(err)
		case <-t.within(t.expiry(held) + timeout + slack).Done():
			t.fatalf("a Lock whose request had stalled has not returned")
		}
	}
}

func slowLink(t *trial) {
	a, b := t.openFragile(anylock.WithDefaultTTL(2*shortTTL)), t.open()
	a.eachRelay(func(r *relay.Relay) { r.Delay(50 * time.Millisecond) })
	held := t.lock(a.Client, "x")
	waiter := t.beginAgainst(held, b, "x")
	t.sleep(held.TTL() * 5 / 4)
	t.unlock(a.Client, held)
	waiter.succeeds(slack)
}
