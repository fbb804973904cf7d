package console_test

import (
	"context"
	"net/http"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/console"
)

func ExampleNew() {
	locks, _ := anylock.Open(context.Background(), "mem://")
	defer locks.Close()

	mux := http.NewServeMux() // behind the application's own login
	mux.Handle("/admin/locks", console.New(locks, console.WithHosts("admin.example.com")))
}
