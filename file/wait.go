package file

import (
	"context"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/queue"
)

// standing says where a claim stands among entries, and lets a waiter watch its file.
func (c *conn) standing(cl *backend.Claim, entries []backend.Entry) backend.Standing {
	position := queue.Index(entries, cl.ID)
	standing := queue.Standing(entries, position)
	if standing.State == backend.Waiting && canPeek {
		w := &waiter{id: cl.ID, turns: turnsAhead(entries, position), moved: cl.Since, perTurn: 4 * quickestPoll}
		w.stripe, w.path = c.locate(cl.Name)
		standing.Wait = w.wait
	}
	return standing
}

const quickestPoll, slowestPoll = time.Millisecond, 300 * time.Millisecond

// A waiter polls a lock's file. It looks often only near the front of a queue that is
// moving, so a free lock is found soon, and a long queue costs little more than a short one.
type waiter struct {
	stripe   *stripe
	path, id string
	turns    int           // that come before its own
	moved    time.Time     // when turns last fell
	perTurn  time.Duration // an estimate of how long a turn takes
}

func (w *waiter) wait(ctx context.Context) (int64, error) {
	for {
		pause := max(w.perTurn*time.Duration(w.turns)/2, time.Since(w.moved)/16, quickestPoll)
		if pace.Sleep(ctx, pace.Align(min(pause, slowestPoll)), nil); ctx.Err() != nil {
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
		if turns := turnsAhead(state.Entries, position); turns < w.turns {
			// The estimate rises slowly. After one long hold, a waiter would otherwise sleep
			// through its turn, which those behind it would take for another long hold.
			w.perTurn = min(time.Since(w.moved)/time.Duration(w.turns-turns), w.perTurn*5/4)
			w.turns, w.moved = turns, time.Now()
		}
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

// turnsAhead counts the waiters before a position, but for the shared ones, which go in together.
func turnsAhead(entries []backend.Entry, position int) (turns int) {
	for _, e := range entries[:position] {
		if !e.Granted && e.Limit != backend.Unlimited {
			turns++
		}
	}
	return turns
}
