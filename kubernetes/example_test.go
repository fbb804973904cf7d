package kubernetes_test

import (
	"log"

	"k8s.io/client-go/rest"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/kubernetes"
)

func ExampleNew() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		log.Fatal(err)
	}
	locks, err := anylock.New(kubernetes.New(config, client, "jobs"))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}
