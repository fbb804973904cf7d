// Command leader has three workers take turns as the one that does the work.
package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/election"
	"github.com/anylock/anylock/examples/internal/demo"
)

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	var leading, terms atomic.Int64
	work := func(ctx context.Context) error {
		fmt.Println("term", terms.Add(1), "has", leading.Add(1), "leader")
		defer leading.Add(-1)
		select {
		case <-ctx.Done(): // the term is lost; Run campaigns again
			return ctx.Err()
		case <-time.After(100 * time.Millisecond): // a real worker would go on
			return nil
		}
	}
	return demo.Replicas(ctx, 3, func(ctx context.Context, i int, locks *anylock.Client) error {
		return election.New(locks, "scheduler").Run(ctx, fmt.Append(nil, "worker ", i), work)
	})
}
