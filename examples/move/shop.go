package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/examples/internal/demo"
)

// A shop is the application, which knows nothing of the move. Its fields stand in for a database.
type shop struct {
	stock int

	mu     sync.Mutex
	left   int
	fence  int64 // the highest token that has written
	orders int   // placed so far
	served []int
}

// serve is one server. It takes orders until the stock is sold or stop ends.
func (s *shop) serve(stop context.Context, url string) error {
	ctx := context.WithoutCancel(stop) // An order that has begun is finished.
	locks, err := anylock.Open(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = locks.Close() }()
	var buyers errgroup.Group
	for range 4 {
		buyers.Go(func() (err error) {
			for err == nil && stop.Err() == nil && s.read() > 0 {
				order := s.nextOrder()
				_, _, err = locks.Once(ctx, fmt.Sprint("order/", demo.Run, "/", order), time.Hour, func(ctx context.Context) ([]byte, error) {
					return nil, anylock.Do(ctx, locks, "stock/42", func(ctx context.Context) error { return s.buy(ctx, order) })
				}, anylock.WithWait(30*time.Second))
			}
			return err
		})
	}
	return buyers.Wait()
}

// nextOrder repeats an earlier one half of the time, as a customer's retry would.
func (s *shop) nextOrder() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.orders > 0 && rand.N(2) == 0 {
		return 1 + rand.N(s.orders)
	}
	s.orders++
	return s.orders
}

// buy reads the stock and then writes it, as two queries would.
func (s *shop) buy(ctx context.Context, order int) error {
	lease, _ := anylock.Current(ctx)
	left := s.read()
	time.Sleep(time.Millisecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case lease.Token() < s.fence:
		return fmt.Errorf("the token %d came after %d", lease.Token(), s.fence)
	case slices.Contains(s.served, order):
		return fmt.Errorf("order %d is served twice", order)
	case left > 0:
		s.left, s.fence, s.served = left-1, lease.Token(), append(s.served, order)
	}
	return nil
}

func (s *shop) read() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.left
}

func (s *shop) sold() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.served)
}
