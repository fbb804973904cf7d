package nats_test

import (
	"log"

	natsgo "github.com/nats-io/nats.go"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/nats"
)

func ExampleNew() {
	conn, err := natsgo.Connect("localhost")
	if err != nil {
		log.Fatal(err)
	}
	locks, err := anylock.New(nats.New(conn, "locks"))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}
