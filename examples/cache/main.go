// Command cache fills a shared cache once, however many readers find it empty, and
// lets none of them see it half filled.
package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/examples/internal/demo"
)

func main() { demo.Main(run) }

var price, tax, refreshes atomic.Int64

func total(ctx context.Context, locks anylock.Locker) (sum int64, err error) {
	read := func(context.Context) error {
		sum = price.Load() + tax.Load()
		return nil
	}
	if err := anylock.Do(ctx, locks, "cache/prices", read, anylock.Shared()); err != nil || sum > 0 {
		return sum, err
	}
	// A read lock cannot be upgraded, so look again under the write lock.
	err = anylock.Do(ctx, locks, "cache/prices", func(ctx context.Context) error {
		if price.Load() == 0 {
			refreshes.Add(1)
			price.Store(100)
			time.Sleep(20 * time.Millisecond)
			tax.Store(20)
		}
		return read(ctx)
	})
	return sum, err
}

func run(ctx context.Context) error {
	sums := make([]int64, 6)
	err := demo.Replicas(ctx, len(sums), func(ctx context.Context, i int, locks *anylock.Client) (err error) {
		time.Sleep(time.Duration(i/2) * 10 * time.Millisecond)
		sums[i], err = total(ctx, locks)
		return err
	})
	fmt.Println("read", sums, "after", refreshes.Load(), "refresh")
	return err
}
