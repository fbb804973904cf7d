// Command cron runs a job once for each tick, on three replicas whose clocks differ.
//
// A plain lock would not do: a quick job is over before the next replica's clock
// reaches the tick, and that would find the lock free.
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

func run(ctx context.Context) error {
	const period, ticks = 300 * time.Millisecond, 4
	first := time.Now().Truncate(period).Add(period)
	var runs atomic.Int64
	err := demo.Replicas(ctx, 3, func(ctx context.Context, replica int, locks *anylock.Client) error {
		skew := time.Duration(replica) * 80 * time.Millisecond
		for i := range ticks {
			tick := first.Add(time.Duration(i) * period)
			time.Sleep(time.Until(tick) + skew)

			// The key is the time that the job was due, not the time that it is.
			key := "report/" + demo.Run + "/" + tick.UTC().Format(time.RFC3339Nano)
			if _, _, err := locks.Once(ctx, key, time.Hour, func(context.Context) ([]byte, error) {
				runs.Add(1)
				return nil, nil
			}); err != nil {
				return err
			}
		}
		return nil
	})
	fmt.Println(ticks, "ticks on 3 replicas ran the job", runs.Load(), "times")
	return err
}
