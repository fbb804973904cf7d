// Package demo is the scaffolding of the examples.
package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all" // any ANYLOCK_URL will do
)

// Main runs an example, and exits with 1 if it fails.
func Main(run func(context.Context) error) {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Replicas stands in for n processes: it runs fn n times at once, each with a client
// of its own on the store in ANYLOCK_URL.
func Replicas(ctx context.Context, n int, fn func(ctx context.Context, replica int, locks *anylock.Client) error) error {
	url := cmp.Or(os.Getenv("ANYLOCK_URL"), "mem://")
	if url == "mem://" { // which would be private to each client
		url += "examples"
	}
	clients := make([]*anylock.Client, n)
	for i := range clients {
		locks, err := anylock.Open(ctx, url)
		if err != nil {
			return err
		}
		defer func() { _ = locks.Close() }()
		clients[i] = locks
	}
	replicas, ctx := errgroup.WithContext(ctx)
	for i, locks := range clients {
		replicas.Go(func() error { return fn(ctx, i, locks) })
	}
	return replicas.Wait()
}

// Run is different in each run, so that one's records do not answer the next.
var Run = rand.Text()[:6]
