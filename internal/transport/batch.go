package transport

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/transport/lane"
)

var errUnreported = errors.New("the driver gave no result")

// An exchange is one call of a batch method of the driver's.
type exchange struct {
	*Transport
	requests    []*engine.Request
	served      atomic.Bool           // the store carried out a request
	unavailable atomic.Bool           // it left one unanswered
	failure     atomic.Pointer[error] // the first
}

// sendBatch gives each request its reply.
func (t *Transport) sendBatch(requests []*engine.Request, deadline time.Time) lane.Outcome {
	ctx, cancel := context.WithDeadline(t.ctx, deadline)
	defer cancel()
	t.health.noteSent()
	x := &exchange{Transport: t, requests: requests}
	err := ctx.Err()
	if err == nil {
		err = x.call(ctx)
	}
	if err == nil {
		err = errUnreported
	}
	var classified error
	for _, r := range requests {
		if r.MarkAnswered() {
			if classified == nil {
				classified = x.fail(err)
			}
			t.config.OnReply(r, engine.Reply{Err: classified})
		}
	}
	t.health.noteEnded()
	if failure := x.failure.Load(); failure != nil && requests[0].Kind == engine.Renew && t.ctx.Err() == nil {
		t.config.OnRenewalFailure(*failure)
	}
	switch {
	case !x.served.Load():
		return lane.Failed
	case x.unavailable.Load():
		return lane.PartlyServed
	}
	return lane.Served
}

func (x *exchange) call(ctx context.Context) error {
	claims := make([]backend.Claim, len(x.requests))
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
	if err != nil {
		reply = engine.Reply{Err: x.fail(err)}
	} else if !x.served.Swap(true) {
		x.health.noteAnswer()
	}
	x.config.OnReply(x.requests[i], reply)
}

func (x *exchange) fail(err error) error {
	classified := x.Classify(err)
	x.health.noteResult(classified)
	x.failure.CompareAndSwap(nil, &classified)
	if errors.Is(classified, backend.ErrUnavailable) {
		x.unavailable.Store(true)
	}
	return classified
}
