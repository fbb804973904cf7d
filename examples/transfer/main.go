// Command transfer moves money between two accounts in both directions at once.
package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/examples/internal/demo"
)

func main() { demo.Main(run) }

var balances = map[string]*atomic.Int64{"account/a": {}, "account/b": {}}

// transfer cannot deadlock with one the other way, since DoAll orders the names.
func transfer(ctx context.Context, locks anylock.Locker, from, to string, amount int64) error {
	return anylock.DoAll(ctx, locks, []string{from, to}, func(context.Context) error {
		debited, credited := balances[from].Load()-amount, balances[to].Load()+amount
		time.Sleep(100 * time.Microsecond)
		balances[from].Store(debited)
		balances[to].Store(credited)
		return nil
	})
}

func run(ctx context.Context) error {
	accounts := []string{"account/a", "account/b"}
	balances["account/a"].Store(1000)
	balances["account/b"].Store(1000)
	err := demo.Replicas(ctx, 2, func(ctx context.Context, i int, locks *anylock.Client) error {
		for range 100 {
			if err := transfer(ctx, locks, accounts[i], accounts[1-i], int64(1+i)); err != nil {
				return err
			}
		}
		return nil
	})
	fmt.Println("a has", balances["account/a"].Load(), "and b has", balances["account/b"].Load())
	return err
}
