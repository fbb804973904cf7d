package file

import (
	"context"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/queue"
)

// withWait lets a claim that waits watch its file.
func (c *conn) withWait(cl *backend.Claim, standing backend.Standing) backend.Standing {
	if standing.State == backend.Waiting && canPeek {
		w := &waiter{id: cl.ID, ahead: standing.Ahead, poller: pace.NewPoller(time.Now(), standing.Ahead)}
		w.stripe, w.path = c.locate(cl.Name)
		standing.Wait = w.wait
	}
	return standing
}

// A waiter polls a lock's file, which costs less than a Check because it takes no guard.
type waiter struct {
	stripe   *stripe
	path, id string
	ahead    int
	poller   *pace.Poller
}

func (w *waiter) wait(ctx context.Context) (int64, error) {
	for {
		if pace.Sleep(ctx, w.poller.Pause(time.Now(), w.ahead), nil); ctx.Err() != nil {
			return 0, nil
		}
		_, state, ok := w.stripe.peekUpTo(w.path, w.id)
		position := queue.Index(state.Entries, w.id)
		if !ok || position < 0 {
			return 0, nil
		}
		if state.Entries[position].Granted {
			return w.confirmGrant(ctx), nil
		}
		w.ahead = queue.Standing(state.Entries, position).Ahead
	}
}

// confirmGrant looks again under the guard, where no write can be half done. It returns
// the grant's Seq, or else 0, and a Check then finds out why.
func (w *waiter) confirmGrant(ctx context.Context) (seq int64) {
	_ = w.stripe.locked(ctx, toEdit, func() error {
		if _, state, ok := w.stripe.peekUpTo(w.path, w.id); ok {
			seq = queue.Standing(state.Entries, queue.Index(state.Entries, w.id)).Seq
		}
		return nil
	})
	return seq
}
