// Package worker is a member of the fleet that the tests of a move roll out. It is also built
// against the first release, so it uses only that release's API.
package worker

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/rpc"
	"sync"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all" // any URL will do
)

// A Hold is a time, by the machine's clock, all through which a lease was valid.
type Hold struct {
	Worker   string
	From, To int64
	Token    int64
	Shared   bool
}

// An Access reads the fenced counter, after setting it to Write if that is not 0.
type Access struct{ Token, Write int64 }

// An Outcome is what a call of Once returned with no error.
type Outcome struct {
	Worker, Key, Result string
	Ran                 bool
}

// Run works until ctx ends, and tells all that it does to the ledger at an address.
func Run(ctx context.Context, name, url, ledgerAddress string) error {
	ledger, err := rpc.Dial("tcp", ledgerAddress)
	if err != nil {
		return err
	}
	defer func() { _ = ledger.Close() }()
	c, err := anylock.Open(ctx, url, anylock.WithOwner(name), anylock.WithDefaultTTL(2*time.Second), anylock.WithTimeout(5*time.Second))
	if err != nil {
		return err
	}
	w := worker{name, c, ledger}
	var jobs sync.WaitGroup
	for _, job := range []func(context.Context){w.increment, w.increment, w.read, w.once} {
		jobs.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(rand.N(40 * time.Millisecond)) {
				job(ctx) // Faults make calls fail. The ledger judges those that succeed.
			}
		})
	}
	jobs.Wait()
	_ = c.Close()
	return nil
}

type worker struct {
	name   string
	locks  *anylock.Client
	ledger *rpc.Client
}

func (w worker) hold(ctx context.Context, shared bool, work func(token int64), opts ...anylock.Option) {
	_ = anylock.Do(ctx, w.locks, "counter", func(ctx context.Context) error {
		lease, _ := anylock.FromContext(ctx, "counter")
		h := Hold{Worker: w.name, From: time.Now().UnixNano(), Token: lease.Token(), Shared: shared}
		work(h.Token)
		if h.To = time.Now().UnixNano(); lease.Err() != nil {
			return nil
		}
		return w.ledger.Call("Ledger.Held", h, new(bool))
	}, opts...)
}

func (w worker) increment(ctx context.Context) {
	w.hold(ctx, false, func(token int64) {
		var count int64
		if w.ledger.Call("Ledger.Access", Access{Token: token}, &count) == nil {
			time.Sleep(2 * time.Millisecond)
			_ = w.ledger.Call("Ledger.Access", Access{Token: token, Write: count + 1}, &count)
		}
	})
}

func (w worker) read(ctx context.Context) {
	w.hold(ctx, true, func(int64) { time.Sleep(2 * time.Millisecond) }, anylock.Shared())
}

func (w worker) once(ctx context.Context) {
	var key string
	if w.ledger.Call("Ledger.Key", 0, &key) != nil {
		return
	}
	result, ran, err := w.locks.Once(ctx, key, time.Hour, func(context.Context) ([]byte, error) {
		time.Sleep(2 * time.Millisecond)
		return fmt.Append(nil, w.name, " at ", time.Now().UnixNano()), nil
	})
	if err == nil {
		_ = w.ledger.Call("Ledger.Returned", Outcome{w.name, key, string(result), ran}, new(bool))
	}
}
