package redis_test

import (
	"log"

	goredis "github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/redis"
)

func ExampleNew() {
	client := goredis.NewClient(&goredis.Options{Addr: "localhost:6379"})
	locks, err := anylock.New(redis.New(client), anylock.WithNamespace("shop"))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}
