package transport

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/transport/lane"
)

var errUnreported = errors.New("the driver gave no result")

// A tally follows one call of a batch method of the driver's, for the store's health and the lane.
type tally struct {
	*Transport
	served      atomic.Bool           // the store carried out a request
	unavailable atomic.Bool           // it left one unanswered
	failure     atomic.Pointer[error] // the first
}

// begin returns an error if it is too late to call the driver. end follows it either way.
func (x *tally) begin(ctx context.Context) error {
	x.health.noteSent()
	return ctx.Err()
}

// note takes an item's error, and returns it classified.
func (x *tally) note(err error) error {
	if err == nil {
		if !x.served.Swap(true) {
			x.health.noteAnswer()
		}
		return nil
	}
	classified := x.Classify(err)
	x.health.noteResult(classified)
	x.failure.CompareAndSwap(nil, &classified)
	if errors.Is(classified, backend.ErrUnavailable) {
		x.unavailable.Store(true)
	}
	return classified
}

// end fails the items that the driver did not report, with the error that it returned.
func end[T interface{ MarkAnswered() bool }](x *tally, items []T, err error, fail func(T, error)) lane.Outcome {
	var classified error
	for _, item := range items {
		if item.MarkAnswered() {
			if classified == nil {
				classified = x.note(cmp.Or(err, errUnreported))
			}
			fail(item, classified)
		}
	}
	x.health.noteEnded()
	switch {
	case !x.served.Load():
		return lane.Failed
	case x.unavailable.Load():
		return lane.PartlyServed
	}
	return lane.Served
}

// An exchange is a batch of the engine's requests.
type exchange struct {
	tally
	requests []*engine.Request

	// These save a lone request two allocations.
	loneRequest [1]*engine.Request
	loneClaim   [1]backend.Claim
}

// sendBatch gives each request its reply. It does not keep the slice.
func (t *Transport) sendBatch(requests []*engine.Request, deadline time.Time) lane.Outcome {
	x := &exchange{tally: tally{Transport: t}}
	x.requests = append(x.loneRequest[:0], requests...)
	ctx := t.deadlines.by(deadline)
	err := x.begin(ctx)
	if err == nil {
		err = x.call(ctx)
	}
	outcome := end(&x.tally, x.requests, err, func(r *engine.Request, err error) { t.config.OnReply(r, engine.Reply{Err: err}) })
	if failure := x.failure.Load(); failure != nil && requests[0].Kind == engine.Renew && t.ctx.Err() == nil {
		t.config.OnRenewalFailure(*failure)
	}
	return outcome
}

func (x *exchange) call(ctx context.Context) error {
	claims := x.loneClaim[:]
	if len(x.requests) > 1 {
		claims = make([]backend.Claim, len(x.requests))
	}
	for i, r := range x.requests {
		claims[i] = r.Claim
	}
	switch x.requests[0].Kind {
	case engine.Acquire:
		return x.conn.Acquire(ctx, claims, x.reportStanding)
	case engine.Check:
		return x.conn.Check(ctx, claims, x.reportStanding)
	case engine.Renew:
		return x.conn.Renew(ctx, claims, func(i int, r backend.Renewal, err error) { x.report(i, engine.Reply{Renewal: r}, err) })
	}
	return x.conn.Release(ctx, claims, func(i int, found bool, err error) { x.report(i, engine.Reply{Found: found}, err) })
}

func (x *exchange) reportStanding(i int, s backend.Standing, err error) {
	x.report(i, engine.Reply{Standing: s}, err)
}

func (x *exchange) report(i int, reply engine.Reply, err error) {
	if !x.requests[i].MarkAnswered() {
		return
	}
	if err = x.note(err); err != nil {
		reply = engine.Reply{Err: err}
	}
	x.config.OnReply(x.requests[i], reply)
}
