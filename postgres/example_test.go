package postgres_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/postgres"
)

func ExampleNew() {
	pool, err := pgxpool.New(context.Background(), "postgres://app@localhost/shop")
	if err != nil {
		log.Fatal(err)
	}
	locks, err := anylock.New(postgres.New(pool))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}
