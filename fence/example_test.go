package fence_test

import (
	"context"
	"database/sql"
	"log"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence"
)

var (
	ctx   = context.Background()
	db    *sql.DB
	locks *anylock.Client
)

func sellOne(*sql.Tx) error { return nil }

func ExampleFence_Do() {
	fences, err := fence.New(db, fence.Postgres)
	if err != nil {
		log.Fatal(err)
	}
	err = anylock.Do(ctx, locks, "stock/42", func(ctx context.Context) error {
		lease, _ := anylock.Current(ctx)
		return fences.Do(ctx, lease.Name(), lease.Token(), sellOne) // reads and writes in the transaction
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleFence_Update() {
	fences, _ := fence.New(db, fence.MySQL)

	err := fences.Update(ctx, fence.Versioned{Table: "stock"}, 42, sellOne)
	if err != nil {
		log.Fatal(err)
	}
}
