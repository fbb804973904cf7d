package etcd

import (
	"context"
	"time"
)

const (
	// hedgeAfter is how long a request may be with one member before the next is asked too.
	hedgeAfter = 150 * time.Millisecond
	// maxHedges bounds the load that this adds when all members are slow.
	maxHedges = 6
)

// hedged makes a request that is safe to repeat, and returns its first answer. The
// client takes members in turn, frozen ones included, so a few requests in a row would
// always meet one.
func hedged[T any](ctx context.Context, c *conn, ask func(context.Context) (T, error)) (T, error) {
	members := len(c.client.Endpoints())
	if members < 2 {
		return ask(ctx)
	}
	type answer struct {
		value T
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan answer, members)
	send := func() {
		value, err := ask(ctx)
		answers <- answer{value, err}
	}
	go send()
	for asked := 1; ; {
		select {
		case a := <-answers:
			return a.value, a.err
		case <-time.After(hedgeAfter):
		}
		if asked < members && c.hedges.TryAcquire(1) {
			asked++
			go func() {
				defer c.hedges.Release(1)
				send()
			}()
		}
	}
}
