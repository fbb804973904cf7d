package engine

import (
	"context"
	"errors"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/transport/lane"
)

// Kind names the method of backend.Conn that a Request is for.
type Kind uint8

// The kinds of Request. A Watch calls Request.Wait.
const (
	Acquire Kind = iota
	Check
	Renew
	Release
	Watch
)

// A Request is one thing to ask of the store about one claim. Each gets exactly one Reply, unless
// the Engine withdraws it before it is sent.
type Request struct {
	lane.Ticket
	Kind  Kind
	Claim backend.Claim
	Wait  func(context.Context) (seq int64, err error)
	// AnswerWithin is how long the answer to a Renew can be of use.
	AnswerWithin time.Duration

	claim *claim
}

// A Reply is the result of a Request. If Err is ErrUnsent, the store never saw the request.
type Reply struct {
	Standing backend.Standing // of an Acquire or a Check; of a Watch, only Seq
	Renewal  backend.Renewal
	Found    bool // by a Release
	Err      error
}

func (e *Engine) send(now time.Time, kind Kind, cl *claim) *Request {
	r := &Request{Kind: kind, Claim: cl.Claim, claim: cl}
	r.Due = now
	e.Effects.Send = append(e.Effects.Send, r)
	return r
}

// OnReply takes the result of a request.
func (e *Engine) OnReply(now time.Time, r *Request, reply Reply) {
	cl := r.claim
	if r.Kind == Renew {
		e.onRenewReply(now, r, reply)
		return
	}
	if cl.request != r { // The claim has moved on without this answer.
		return
	}
	cl.request = nil
	switch r.Kind {
	case Acquire:
		e.onAcquireReply(now, cl, r.SentAt(), reply)
	case Check:
		e.onCheckReply(now, cl, &r.Ticket, reply)
	case Watch:
		e.onWatchReply(now, cl, reply)
	case Release:
		e.onReleaseReply(now, cl, r.SentAt(), reply)
	}
}

// dropRequest stops waiting for the answer to a claim's request, if it has one.
func (e *Engine) dropRequest(cl *claim) {
	switch r := cl.request; {
	case r == nil:
	case r.Kind == Watch:
		e.Effects.Cancel = append(e.Effects.Cancel, r)
	default:
		r.Withdraw()
	}
	cl.request = nil
}

// Blame says whose fault it is that a request has had no answer by now, in a wait that began
// at since. A request that spent most of that time in the client says nothing about the store.
func Blame(r *lane.Ticket, since, now time.Time) error {
	switch sent := r.SentAt(); {
	case sent.IsZero():
		return ErrUnsent
	case sent.Sub(since) > now.Sub(sent):
		return errSentLate
	}
	return ErrNoAnswer
}

// InOutage moves the blame for a backlog to a store that is known to be down, since it is that
// store's hung requests which the others have waited behind.
func InOutage(err error) error {
	if errors.Is(err, ErrOverloaded) {
		return errDown
	}
	return err
}

// Backlogged is Blame for a caller that gives up of its own accord. It returns nil unless the
// client's backlog is at fault.
func Backlogged(r *lane.Ticket, since, now time.Time) error {
	if err := Blame(r, since, now); heldUp(r, since, now) && errors.Is(err, ErrOverloaded) {
		return err
	}
	return nil
}

// heldUp says whether other requests may have kept r waiting for longer than batching does.
func heldUp(r *lane.Ticket, since, now time.Time) bool {
	return !r.Unhindered() && now.Sub(since) >= downWait
}
