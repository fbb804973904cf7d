// Command importer takes a lock, and keeps it for one TTL after a line of input.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/redis"
)

func main() {
	locks, err := anylock.Open(context.Background(), os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
	err = anylock.Do(context.Background(), locks, "job", func(ctx context.Context) error {
		fmt.Println("locked")
		fmt.Scanln()
		lease, _ := anylock.Current(ctx)
		time.Sleep(lease.TTL())
		return lease.Err()
	})
	if err != nil {
		log.Fatal(err)
	}
}
