package main

import (
	"context"
	"fmt"
)

func Example() {
	if err := run(context.Background()); err != nil {
		fmt.Println(err)
	}
	// Output:
	// term 1 has 1 leader
	// term 2 has 1 leader
	// term 3 has 1 leader
}
