package mysql_test

import (
	"database/sql"
	"log"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/mysql"
)

func ExampleNew() {
	db, err := sql.Open("mysql", "app@tcp(localhost:3306)/shop")
	if err != nil {
		log.Fatal(err)
	}
	locks, err := anylock.New(mysql.New(db))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}
