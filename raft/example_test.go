package raft_test

import (
	"log"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/raft"
)

func ExampleStart() {
	node, err := raft.Start(raft.Config{
		Address: "127.0.0.1:7001",
		Peers:   []string{"127.0.0.1:7001", "127.0.0.1:7002", "127.0.0.1:7003"},
		Dir:     "/var/lib/app/locks",
	})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	locks, err := anylock.New(node)
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}
