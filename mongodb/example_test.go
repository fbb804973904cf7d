package mongodb_test

import (
	"log"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/mongodb"
)

func ExampleNew() {
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost"))
	if err != nil {
		log.Fatal(err)
	}
	locks, err := anylock.New(mongodb.New(client.Database("shop").Collection("locks")))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}
