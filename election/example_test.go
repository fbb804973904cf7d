package election_test

import (
	"context"
	"fmt"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/election"
	_ "github.com/anylock/anylock/memory"
)

func Example() {
	ctx := context.Background()
	locks, _ := anylock.Open(ctx, "mem://")
	defer locks.Close()
	scheduler := election.New(locks, "scheduler")

	term, _ := scheduler.Campaign(ctx, []byte("host-a:8080"))
	leader, _ := scheduler.Leader(ctx)
	fmt.Printf("%q\n", leader.Value)

	term.Resign(ctx)
	leader, _ = scheduler.Leader(ctx)
	fmt.Printf("%q\n", leader.Value)
	// Output:
	// "host-a:8080"
	// ""
}

func ExampleElection_Run() {
	ctx := context.Background()
	locks, _ := anylock.Open(ctx, "mem://")
	defer locks.Close()
	work := func(context.Context) error {
		fmt.Println("leading")
		return nil
	}

	err := election.New(locks, "scheduler").Run(ctx, []byte("host-a:8080"), work)

	fmt.Println(err)
	// Output:
	// leading
	// <nil>
}
