package redlock

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/redisq"
)

const (
	// grace is how long a round that a majority has answered, without deciding
	// it, waits for the rest.
	grace = 250 * time.Millisecond
	// maxBacklog bounds the calls that wait for a silent server.
	maxBacklog = 512
)

var errBacklog = errors.New("too many requests are unanswered")

// A node is one of the servers. A round does not wait for all of them, so its
// lane keeps a claim's later requests behind its earlier ones.
type node struct {
	redisq.Server
	ordered  lane
	renewals lane
}

type lane struct {
	batch.Lane[*redisq.Call, redisq.Reply]
	backlog atomic.Int32
}

func (l *lane) start(ctx context.Context, s redisq.Server, timeout time.Duration, strict bool) {
	l.Context, l.Timeout, l.Strict = ctx, timeout, strict
	l.Send = func(ctx context.Context, calls []*redisq.Call, report backend.Report[redisq.Reply]) error {
		for i, r := range s.Run(ctx, calls, 0) {
			report(i, r.Reply, r.Err)
		}
		return nil
	}
}

func (l *lane) send(call *redisq.Call, done func(redisq.Reply, error)) {
	if l.backlog.Add(1) > maxBacklog {
		l.backlog.Add(-1)
		done(redisq.Reply{}, errBacklog)
		return
	}
	l.Submit(&batch.Op[*redisq.Call, redisq.Reply]{Request: call, Done: func(r redisq.Reply, err error) {
		done(r, err)
		l.backlog.Add(-1)
	}})
}

// A round is one request to all the servers, and the answers so far.
type round[T any] struct {
	majority int
	answers  []answer[T] // those without an error
	failures []error
	pending  int
	inbox    chan answer[T]
}

type answer[T any] struct {
	node  int
	value T
	err   error
}

func newRound[T any](c *conn) *round[T] {
	n := len(c.nodes)
	return &round[T]{majority: n/2 + 1, answers: make([]answer[T], 0, n), pending: n, inbox: make(chan answer[T], n)}
}

// broadcast sends a call to every server, in order after the earlier ones.
func (c *conn) broadcast(call *redisq.Call) *round[redisq.Reply] {
	return c.broadcastOn(call, func(n *node) *lane { return &n.ordered })
}

func (c *conn) broadcastOn(call *redisq.Call, pick func(*node) *lane) *round[redisq.Reply] {
	r := newRound[redisq.Reply](c)
	for i, n := range c.nodes {
		pick(n).send(call, func(reply redisq.Reply, err error) { r.inbox <- answer[redisq.Reply]{i, reply, err} })
	}
	return r
}

// ask puts a question that changes nothing to every server.
func ask[T any](c *conn, do func(*node) (T, error)) *round[T] {
	r := newRound[T](c)
	for i, n := range c.nodes {
		go func() {
			value, err := do(n)
			r.inbox <- answer[T]{i, value, err}
		}()
	}
	return r
}

// unknown is the number of servers that have failed or not yet answered.
func (r *round[T]) unknown() int { return r.pending + len(r.failures) }

// await returns once a majority has answered and decided says so, which may be
// nil. It also returns, undecided, when more answers are not to be had.
func (r *round[T]) await(ctx context.Context, decided func() bool) error {
	var impatient <-chan time.Time
	for {
		switch {
		case len(r.answers)+r.pending < r.majority:
			return r.noMajority(nil)
		case len(r.answers) < r.majority:
		case r.pending == 0, decided == nil, decided():
			return nil
		case impatient == nil:
			impatient = time.After(grace)
		}
		select {
		case a := <-r.inbox:
			r.take(a)
		case <-impatient:
			return nil
		case <-ctx.Done():
			if len(r.answers) >= r.majority {
				return nil
			}
			return r.noMajority(ctx.Err())
		}
	}
}

func (r *round[T]) take(a answer[T]) {
	if r.pending--; a.err == nil {
		r.answers = append(r.answers, a)
	} else {
		r.failures = append(r.failures, fmt.Errorf("server %d: %w", a.node+1, a.err))
	}
}

// noMajority is permanent only if refusals alone stand in the way.
func (r *round[T]) noMajority(cause error) error {
	servers, refusals := len(r.answers)+r.unknown(), 0
	var refusal error
	for _, err := range r.failures {
		if errors.Is(redisq.Classify(err), backend.ErrUnavailable) {
			cause = err
		} else {
			refusal, refusals = err, refusals+1
		}
	}
	if servers-refusals < r.majority {
		cause = refusal
	}
	return fmt.Errorf("no majority of the %d servers: %w", servers, cause)
}

// A tally is what the servers that answered say of one claim.
type tally struct {
	votes, present int
	seq            int64 // the highest
	agree          int   // the votes with that seq
	patience       time.Duration
}

func count(r *round[redisq.Reply], item int) tally {
	t := tally{patience: time.Hour}
	for _, a := range r.answers {
		switch p := a.value.Place(item); {
		case p.Seq > 0:
			t.votes++
			t.present++
			if p.Seq > t.seq {
				t.seq, t.agree = p.Seq, 0
			}
			if p.Seq == t.seq {
				t.agree++
			}
		case p.Ticket > 0:
			t.present++
			t.patience = min(t.patience, p.Patience)
		}
	}
	return t
}

// settled says whether the servers yet to answer cannot change, for any of the
// items, whether a count is a majority.
func settled(r *round[redisq.Reply], items int, counted func(i int, t tally) int) func() bool {
	return func() bool {
		for i := range items {
			if n := counted(i, count(r, i)); n < r.majority && n+r.pending >= r.majority {
				return false
			}
		}
		return true
	}
}

func votes(_ int, t tally) int { return t.votes }
