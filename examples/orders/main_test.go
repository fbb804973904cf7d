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
	// 201 Created {"order":1}
	// 201 Created {"order":1}
	// 201 Created {"order":1}
	// orders created: 1
}
