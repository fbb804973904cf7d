package etcd_test

import (
	"log"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/etcd"
)

func ExampleNew() {
	client, err := clientv3.NewFromURL("localhost:2379")
	if err != nil {
		log.Fatal(err)
	}
	locks, err := anylock.New(etcd.New(client))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}
