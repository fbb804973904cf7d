// Command main runs a worker until its input ends. The arguments are those of worker.Run.
package main

import (
	"context"
	"io"
	"log"
	"os"

	"github.com/redis/go-redis/v9/logging"

	"github.com/anylock/anylock/internal/testing/worker"
)

func main() {
	logging.Disable()
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	if err := worker.Run(ctx, os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}
