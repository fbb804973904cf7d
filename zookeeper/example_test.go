package zookeeper_test

import (
	"log"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/zookeeper"
)

func ExampleNew() {
	locks, err := anylock.New(zookeeper.New(zookeeper.Config{Servers: []string{"h1:2181", "h2:2181", "h3:2181"}}))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}
