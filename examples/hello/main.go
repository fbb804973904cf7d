// Command hello takes one lock, on the store in ANYLOCK_URL or else in memory.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all" // or one driver, such as .../redis
)

func main() {
	ctx, url := context.Background(), cmp.Or(os.Getenv("ANYLOCK_URL"), "mem://")
	locks, err := anylock.Open(ctx, url) // such as redis://localhost
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	err = anylock.Do(ctx, locks, "stock/42", func(ctx context.Context) error {
		fmt.Println("nobody else holds stock/42") // ctx ends if the lock is lost
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
