package anylock

import (
	"context"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/engine"
)

// stampAfter spares short holds the write.
const stampAfter = 500 * time.Millisecond

// A stamp writes the time of a grant to its claim in the store. Otherwise a holder that has
// waited long would look as if it had held for as long.
type stamp struct {
	timer *time.Timer
	done  chan struct{}
}

func (l *Lease) stampLater() {
	c, done := l.client, make(chan struct{})
	l.stamp = &stamp{done: done, timer: time.AfterFunc(stampAfter, func() {
		defer close(done)
		if l.Err() != nil {
			return
		}
		// It is only for show, so whatever the store says changes nothing.
		_ = l.write(func(cl backend.Claim) (engine.WriteOutcome, error) {
			_, _ = c.transport.Write(context.Background(), c.closing, func(ctx context.Context) (bool, error) { return c.conn.SetValue(ctx, cl) })
			return engine.Unchanged, nil
		})
	})}
}

// forestallStamp keeps a stamp, which has the claim's first value, from following a SetValue.
// That writes the time as well.
func (l *Lease) forestallStamp(ctx context.Context) error {
	for o := l; o != nil; o = o.outer {
		if s := o.stamp; s != nil && o.client == l.client && o.state.Key() == l.state.Key() {
			if s.timer.Stop() {
				close(s.done)
			}
			select {
			case <-s.done:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}
