package redlock_test

import (
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/redlock"
)

func ExampleNew() {
	var clients []*redis.Client
	for _, addr := range []string{"h1:6379", "h2:6379", "h3:6379"} {
		clients = append(clients, redis.NewClient(&redis.Options{Addr: addr}))
	}
	locks, err := anylock.New(redlock.New(clients, redlock.WithMinUptime(15*time.Second)))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}
