package etcd

import (
	"context"
	"time"
)

// hedgeAfter is how long a request may be with one member before the next is asked too.
const hedgeAfter = 150 * time.Millisecond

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
	for asked := 1; ; asked++ {
		go func() {
			value, err := ask(ctx)
			answers <- answer{value, err}
		}()
		var again <-chan time.Time
		if asked < members {
			again = time.After(hedgeAfter * time.Duration(asked))
		}
		select {
		case a := <-answers:
			return a.value, a.err
		case <-again:
		}
	}
}
