package lane

import (
	"sync/atomic"
	"time"
)

// A Ticket is a request's place in a Lane. A type that embeds one is an Item. The exported
// fields must not change once it has been added.
type Ticket struct {
	// Due orders the queue. Requests with equal times keep their order of arrival.
	Due time.Time
	// Background requests go after all others.
	Background bool
	// Deadline, unless it is zero, is when the answer is no longer of use. A request that has had
	// to wait for others is dropped if it would not be answered by then.
	Deadline time.Time
	// MaxDelay, unless it is zero, limits how long a batch in flight may hold back the request.
	MaxDelay time.Duration

	state      atomic.Int32
	unhindered bool
	sentAt     time.Time // set before state becomes sent
}

// An Item is a request that a Lane can carry.
type Item interface{ ticket() *Ticket }

func (t *Ticket) ticket() *Ticket { return t }

const (
	queued = iota
	withdrawn
	sent
	answered
)

// Queued says whether the request is neither sent nor withdrawn.
func (t *Ticket) Queued() bool { return t.state.Load() == queued }

// Unhindered says whether the request found its lane idle, so that it has waited at most for a CPU.
func (t *Ticket) Unhindered() bool { return t.unhindered }

// InFlight says whether the request is sent and not yet answered.
func (t *Ticket) InFlight() bool { return t.state.Load() == sent }

// Withdraw keeps a request from being sent, and says whether it is sure never to be.
func (t *Ticket) Withdraw() bool {
	return t.state.CompareAndSwap(queued, withdrawn) || t.state.Load() == withdrawn
}

// MarkSent takes a request for sending, unless it was withdrawn. It is called at most once.
func (t *Ticket) MarkSent(now time.Time) bool {
	t.sentAt = now
	return t.state.CompareAndSwap(queued, sent)
}

// MarkAnswered says whether this is the first answer to a request that was sent.
func (t *Ticket) MarkAnswered() bool { return t.state.CompareAndSwap(sent, answered) }

// SentAt returns when the request was sent, or zero if it has not been.
func (t *Ticket) SentAt() time.Time {
	if t.state.Load() < sent {
		return time.Time{}
	}
	return t.sentAt
}
