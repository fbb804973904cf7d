// Command consumer handles each message once, though the queue delivers it thrice.
package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/examples/internal/demo"
)

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	queue := make(chan string, 30)
	for i := range cap(queue) {
		queue <- fmt.Sprint(demo.Run, "-", i/3)
	}
	close(queue)

	var handled, dropped atomic.Int64
	err := demo.Replicas(ctx, 3, func(ctx context.Context, _ int, locks *anylock.Client) error {
		for id := range queue {
			// Keep the record for longer than the queue may deliver the message again.
			_, ran, err := locks.Once(ctx, "message/"+id, time.Hour, func(context.Context) ([]byte, error) {
				handled.Add(1)
				return nil, nil
			})
			if err != nil && !errors.Is(err, anylock.ErrUnrecorded) {
				return err // leave it unacknowledged, so that it comes again
			}
			if !ran {
				dropped.Add(1)
			}
		}
		return nil
	})
	fmt.Println("handled", handled.Load(), "and dropped", dropped.Load())
	return err
}
