package engine

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/queue"
)

// A simSide is one store of a move.
type simSide struct {
	*simStore
	percent  int64             // of a claim's TTL, that it applies
	partial  float64           // of the writes of the switch record, that reach a minority of its servers
	minority map[string][]byte // what those wrote
	// By ID, whether each Acquire has been answered, and whether it reached the store after that.
	answered, late map[string]bool
}

func newSimSide(s *simStore) *simSide {
	return &simSide{simStore: s, percent: pick[int64](s.sim, 100, 100, 60, 300), partial: pick(s.sim, 0, 0.7),
		minority: map[string][]byte{}, answered: map[string]bool{}, late: map[string]bool{}}
}

// A simConn is a client's driver for one store of a move. Its batches have one item.
type simConn struct {
	backend.Conn // for the methods that no run calls
	*simMover
	side int
}

func (simConn) Info() backend.Info { return backend.Info{} }

func (simConn) Classify(err error) error {
	if errors.Is(err, backend.ErrDenied) {
		return backend.ErrDenied
	}
	return backend.ErrUnavailable
}

// request calls onSend, takes execute over the network, calls onAnswer and returns.
func (c simConn) request(ctx context.Context, onSend func(*simSide), execute func(*simSide) error, onAnswer func(*simSide)) error {
	if ctx.Err() != nil {
		return ErrNoAnswer
	}
	store, client, answered := c.stores[c.side], c.client, make(chan error, 1)
	c.post(ctx, strconv.Itoa(c.side), func() {
		onSend(store)
		if outage := client.outageUntil; c.cut == 1-c.side {
			client.outageUntil = 0
			defer func() { client.outageUntil = outage }()
		}
		client.carry(func() Reply { return Reply{Err: execute(store)} }, func(delay time.Duration, reply Reply) {
			client.stepAfter(delay, "a store's answer", func(time.Time) {
				onAnswer(store)
				answered <- reply.Err
			})
		})
	})
	select {
	case err := <-answered:
		return err
	case <-c.over:
		return ErrClosed
	}
}

func noCheck(*simSide) {}

// ask is request for a batch method.
func ask[R any](ctx context.Context, c simConn, report backend.Report[R], onSend func(*simSide), execute func(*simSide) R, onAnswer func(*simSide)) error {
	var result R
	err := c.request(ctx, onSend, func(s *simSide) error {
		result = execute(s)
		return nil
	}, onAnswer)
	if err == nil {
		report(0, result, nil)
	}
	return err
}

func (c simConn) describe(s backend.Standing) backend.Standing {
	if !c.ordered {
		s.Order = 0
	}
	if s.State == backend.Waiting && !c.polling {
		s.Wait = func(ctx context.Context) (int64, error) {
			c.sleep(ctx, 2*c.work)
			return 0, nil
		}
	}
	return s
}

func (c simConn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	cl := claims[0]
	return ask(ctx, c, report, func(s *simSide) {
		_, again := s.answered[cl.ID]
		require(!again, "invariant 2: a claim is given to Acquire twice")
		s.answered[cl.ID] = false
	}, func(s *simSide) backend.Standing {
		s.late[cl.ID], cl.TTL = s.answered[cl.ID], time.Duration(int64(cl.TTL)*s.percent/100)
		standing := c.describe(s.table.Enqueue(cl.Name, cl.Details, cl.NoWait && s.chance(0.8), s.now()))
		standing.TTL = cl.TTL
		return standing
	}, func(s *simSide) { s.answered[cl.ID] = true })
}

func (c simConn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	cl := claims[0]
	return ask(ctx, c, report, noCheck, func(s *simSide) backend.Standing { return c.describe(s.table.Check(cl.Name, cl.ID, s.now())) }, noCheck)
}

func (c simConn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	cl := claims[0]
	return ask(ctx, c, report, noCheck, func(s *simSide) backend.Renewal {
		return backend.Renewal{Alive: s.table.Renew(cl.Name, cl.ID, cl.Seq, s.now())}
	}, noCheck)
}

func (c simConn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	cl := claims[0]
	return ask(ctx, c, report, func(s *simSide) {
		answered, sent := s.answered[cl.ID]
		require(answered || !sent, "invariant 3: a Release may overtake its Acquire")
	}, func(s *simSide) bool { return s.table.Remove(cl.Name, cl.ID, s.now()) }, noCheck)
}

func (c simConn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	return ask(ctx, c, report, noCheck, func(s *simSide) []backend.Entry { return s.table.Entries(names[0], s.now()) }, noCheck)
}

func (c simConn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	var held bool
	err := c.request(ctx, noCheck, func(s *simSide) error {
		if cl.Name[0] == 0 && s.active() && s.chance(s.partial) {
			s.minority[cl.Name] = result
			return errReset
		}
		held = s.table.Remember(cl.Name, cl.ID, cl.Seq, queue.Result{Value: result, Expires: s.now().Add(keep)}, s.now())
		return nil
	}, noCheck)
	return err == nil && held, err
}

func (c simConn) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	return ask(ctx, c, report, noCheck, func(s *simSide) backend.Remembered { return s.table.Record(&memos[0], s.now()) }, noCheck)
}

func (c simConn) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return ask(ctx, c, report, noCheck, func(s *simSide) backend.Recalled {
		if result := s.minority[names[0]]; result != nil && s.chance(0.5) {
			return backend.Recalled{Result: result, Found: true}
		}
		return s.table.Recall(names[0], s.now())
	}, noCheck)
}

func (c simConn) Recall(ctx context.Context, name string) (result []byte, found bool, err error) {
	err = c.RecallAll(ctx, []string{name}, func(_ int, r backend.Recalled, _ error) { result, found = r.Result, r.Found })
	return result, found, err
}
