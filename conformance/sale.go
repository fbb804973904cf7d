package conformance

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/anylock/anylock"
)

const stock = 100

// An item is on sale. A buyer reads what is left and later writes one less, so only
// the lock keeps two buyers from taking the same unit.
type item struct {
	name string
	// checkout is how long a purchase takes while the fault lasts. Short ones have
	// grants in flight at every moment, and long ones outlast a TTL.
	checkout time.Duration

	mu         sync.Mutex
	left, sold int
	buyer      *anylock.Lease // the last to have entered
}

// flashSale sells several items through a planned fault.
func flashSale(t *trial, f Fault) {
	var items []*item
	for i, checkout := range []time.Duration{100 * time.Millisecond, 100 * time.Millisecond, 300 * time.Millisecond, 2 * shortTTL, hang} {
		items = append(items, &item{name: fmt.Sprint("item", i), checkout: checkout, left: stock})
	}
	heal := t.prepare(f)
	faultOver := make(chan struct{})
	var buyers sync.WaitGroup
	for range 3 {
		c := t.openShort(anylock.WithTimeout(quick))
		for i := range 2 * len(items) {
			buyers.Add(1)
			t.workers.Go(func() {
				defer buyers.Done()
				items[i%len(items)].shop(t, c, faultOver)
			})
		}
	}
	t.sleep(quick / 2)
	t.strike(f)
	t.sleep(shortTTL + quick) // in which a claim that is no longer renewed would expire
	heal()
	close(faultOver)
	buyers.Wait()
	for _, it := range items {
		t.expect(it.sold == stock, "%s had %d in stock, and %d were sold", it.name, stock, it.sold)
	}
}

func (it *item) shop(t *trial, c *anylock.Client, faultOver <-chan struct{}) {
	for soldOut := false; !soldOut && t.ctx.Err() == nil; {
		err := anylock.Do(t.as(t.ctx, c), c, it.name, func(ctx context.Context) error {
			lease, _ := anylock.FromContext(ctx, it.name)
			left := it.read(t, lease)
			if soldOut = left == 0; soldOut {
				return nil
			}
			var paid <-chan time.Time // the last unit waits, so that the sale outlasts the fault
			if left > 1 {
				paid = time.After(it.checkout)
			}
			select {
			case <-paid:
			case <-faultOver:
			case <-ctx.Done():
			}
			return it.write(lease, left-1)
		})
		if !errors.Is(err, anylock.ErrLost) && t.ctx.Err() == nil {
			t.ok(err)
		}
	}
}

func (it *item) read(t *trial, lease *anylock.Lease) (left int) {
	it.mu.Lock()
	defer it.mu.Unlock()
	if lease.Err() == nil {
		if it.buyer != nil && it.buyer.Err() == nil {
			t.errorf("%s", twoHolders(it.buyer, lease, time.Now()))
		}
		it.buyer = lease
	}
	return it.left
}

// write sells a unit, unless the buyer has been told that it lost the lock. It does not
// check the token, since that would hide a second holder.
func (it *item) write(lease *anylock.Lease, left int) error {
	it.mu.Lock()
	defer it.mu.Unlock()
	err := lease.Err()
	if err == nil {
		it.left = left
		it.sold++
	}
	return err
}
