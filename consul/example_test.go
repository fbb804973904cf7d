package consul_test

import (
	"log"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/consul"
)

func ExampleNew() {
	client, err := api.NewClient(api.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	locks, err := anylock.New(consul.New(client))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}
