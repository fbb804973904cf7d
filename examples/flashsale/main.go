// Command flashsale has buyers on several clients compete for limited stock.
//
// It needs no server. ANYLOCK_URL moves it to any backend, and -no-lock shows what
// happens without a lock.
package main

import (
	"context"
	"flag"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/examples/internal/demo"
)

type sale struct {
	stock, clients, buyers int
	noLock                 bool

	left, sold atomic.Int64
}

func main() {
	var s sale
	flag.IntVar(&s.stock, "stock", 500, "items for sale")
	flag.IntVar(&s.clients, "clients", 4, "clients of the store")
	flag.IntVar(&s.buyers, "buyers", 16, "buyers on each client")
	flag.BoolVar(&s.noLock, "no-lock", false, "sell without the lock")
	flag.Parse()
	demo.Main(s.run)
}

// buy reads the stock and then writes it, as two queries would. Only the lock keeps
// another buyer from coming between them.
func (s *sale) buy() (bought bool) {
	left := s.left.Load()
	if left == 0 {
		return false
	}
	time.Sleep(100 * time.Microsecond)
	s.left.Store(left - 1)
	s.sold.Add(1)
	return true
}

func (s *sale) shop(ctx context.Context, locks anylock.Locker) (err error) {
	for bought := true; bought && err == nil; {
		if s.noLock {
			bought = s.buy()
			continue
		}
		err = anylock.Do(ctx, locks, "stock/42", func(context.Context) error {
			bought = s.buy()
			return nil
		}, anylock.WithWait(30*time.Second))
	}
	return err
}

func (s *sale) run(ctx context.Context) error {
	if s.stock < 1 || s.clients < 1 || s.buyers < 1 {
		return fmt.Errorf("-stock, -clients and -buyers must be at least 1")
	}
	s.left.Store(int64(s.stock))
	var backend string
	var start time.Time
	var opening sync.Once
	err := demo.Replicas(ctx, s.clients, func(ctx context.Context, _ int, locks *anylock.Client) error {
		opening.Do(func() { backend, start = locks.Backend(), time.Now() })
		var buyers errgroup.Group
		for range s.buyers {
			buyers.Go(func() error { return s.shop(ctx, locks) })
		}
		return buyers.Wait()
	})
	if err != nil {
		return err
	}
	sold := int(s.sold.Load())
	fmt.Printf("%s: sold %d of %d in stock, at %.0f a second\n", backend, sold, s.stock, float64(sold)/time.Since(start).Seconds())
	if sold > s.stock {
		return fmt.Errorf("oversold by %d", sold-s.stock)
	}
	return nil
}
