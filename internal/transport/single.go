package transport

import (
	"context"
	"time"

	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/transport/lane"
)

// Requests that are not batched may take a connection each, so few are in flight. Those of
// holders travel apart, so that a flood of reads cannot keep a result from being recorded.
const (
	minSingles = 4
	maxReads   = 32
	maxWrites  = 16
)

// A single is one call of a driver's method that is not batched.
type single struct {
	awaited
	caller context.Context // for its values
	do     func(context.Context) error
}

// An awaited is a request that a goroutine waits for, and not the engine.
type awaited struct {
	lane.Ticket
	done chan error
}

func (a *awaited) base() *awaited { return a }

func (t *Transport) newSingleLane(window int) *lane.Lane[*single] {
	return lane.New(t.ctx, lane.Config[*single]{
		Size: 1, MinWindow: minSingles, MaxWindow: window, Timeout: t.config.Timeout,
		Send: t.sendSingle,
		Drop: func(s *single) { s.done <- engine.ErrUnsent },
	})
}

func (t *Transport) sendSingle(batch []*single) lane.Outcome {
	s := batch[0]
	// The request outlives a caller that leaves, or its failure would count against the store.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.caller), t.config.Timeout)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	t.health.noteSent()
	err := t.ctx.Err()
	if err == nil {
		err = s.do(ctx)
	}
	err = t.Classify(err)
	t.health.noteResult(err)
	t.health.noteEnded()
	s.done <- err
	return lane.OutcomeOf(err)
}

// Read calls do, which is to call the driver once, and waits for it for at most limit. It returns
// as soon as ctx ends or abort is closed, which not every store's client does, so do may still be
// running when Read has returned an error. limit is below the timeout only in a known outage.
func (t *Transport) Read(ctx context.Context, abort <-chan struct{}, limit time.Duration, do func(context.Context) error) error {
	return t.inOutage(ctx, limit, await(ctx, t, abort, t.reads, &single{caller: ctx, do: do}, limit))
}

func (t *Transport) inOutage(ctx context.Context, limit time.Duration, err error) error {
	if limit < t.config.Timeout && ctx.Err() == nil {
		return engine.InOutage(err)
	}
	return err
}

// Write is Read for what a holder does with its claim.
func (t *Transport) Write(ctx context.Context, abort <-chan struct{}, do func(context.Context) (held bool, err error)) (bool, error) {
	var held bool
	err := await(ctx, t, abort, t.writes, &single{caller: ctx, do: func(ctx context.Context) (err error) {
		held, err = do(ctx)
		return err
	}}, t.config.Timeout)
	return err == nil && held, err
}

type awaitable interface {
	lane.Item
	base() *awaited
}

func await[T awaitable](ctx context.Context, t *Transport, abort <-chan struct{}, l *lane.Lane[T], item T, limit time.Duration) error {
	if t.ctx.Err() != nil {
		return engine.ErrClosed
	}
	start, s := time.Now(), item.base()
	s.Due, s.Deadline, s.done = start, start.Add(limit), make(chan error, 1)
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(s.Deadline) {
		s.Deadline = deadline
	}
	l.Add(item)
	defer s.Withdraw()

	// The driver's own account of a time-out says more, so it gets a moment to give one.
	timer := time.NewTimer(limit + min(limit/20, 50*time.Millisecond))
	defer timer.Stop()
	select {
	case err := <-s.done:
		return err
	case <-ctx.Done():
		failure := engine.Backlogged(&s.Ticket, start, time.Now())
		if t.health.down(time.Now()) {
			failure = engine.InOutage(failure)
		}
		return engine.WithFailure(ctx.Err(), failure)
	case <-abort:
		return engine.ErrClosed
	case <-t.ctx.Done():
		return engine.ErrClosed
	case <-timer.C:
		return engine.Blame(&s.Ticket, start, time.Now())
	}
}
