package file_test

import (
	"log"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/file"
)

func ExampleNew() {
	locks, err := anylock.New(file.New("/var/lock/anylock"))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}
