package redlock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/redisq"
)

// grace is how long a round that a majority has answered, without deciding it, waits
// for the rest.
const grace = 250 * time.Millisecond

var errTooFew = errors.New("the claim is on too few of the servers that answer")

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
	return c.broadcastOn(call, func(n *node) *callLane { return &n.ordered })
}

func (c *conn) broadcastOn(call *redisq.Call, pick func(*node) *callLane) *round[redisq.Reply] {
	r := newRound[redisq.Reply](c)
	for i, n := range c.nodes {
		pick(n).send(call, func(reply redisq.Reply, err error) {
			if call.ReleasedTTL > 0 && worthRepeating(err) {
				n.missed.add(call, call.ReleasedTTL)
			}
			r.inbox <- answer[redisq.Reply]{i, reply, err}
		})
	}
	return r
}

// ask puts a question that changes nothing to every server.
func ask[T any](ctx context.Context, c *conn, do func(*node) (T, error)) *round[T] {
	r := newRound[T](c)
	for i, n := range c.nodes {
		go func() {
			a := answer[T]{node: i}
			if a.err = n.reads.Acquire(ctx, 1); a.err == nil {
				a.value, a.err = do(n)
				n.reads.Release(1)
			}
			r.inbox <- a
		}()
	}
	return r
}

// unknown is the number of servers that have failed or not yet answered.
func (r *round[T]) unknown() int { return r.pending + len(r.failures) }

// isMajority says whether n servers are a majority. It gives errTooFew if they are not, but
// would be with those that have not answered.
func (r *round[T]) isMajority(n int) (bool, error) {
	if n < r.majority && n+r.unknown() >= r.majority {
		return false, errTooFew
	}
	return n >= r.majority, nil
}

// mayBecomeMajority says whether n servers are no majority, but the answers still to come could
// make them one.
func (r *round[T]) mayBecomeMajority(n int) bool { return n < r.majority && n+r.pending >= r.majority }

// await returns once a majority has answered and decided says so, which may be
// nil. It also returns, undecided, when more answers are not to be had.
func (r *round[T]) await(ctx context.Context, decided func() bool) error {
	var graceOver <-chan time.Time
	for {
		switch {
		case len(r.answers)+r.pending < r.majority:
			return r.noMajority(nil)
		case len(r.answers) < r.majority:
		case r.pending == 0, decided == nil, decided():
			return nil
		case graceOver == nil:
			graceOver = time.After(grace)
		}
		select {
		case a := <-r.inbox:
			r.take(a)
		case <-graceOver:
			return nil
		case <-ctx.Done():
			if len(r.answers) >= r.majority {
				return nil
			}
			return r.noMajority(ctx.Err())
		}
	}
}

// awaitAll returns an error unless every server answers.
func (r *round[T]) awaitAll(ctx context.Context) error {
	const need = "removing a result needs every server"
	for r.pending > 0 && len(r.failures) == 0 {
		select {
		case a := <-r.inbox:
			r.take(a)
		case <-ctx.Done():
			return fmt.Errorf("%s, and %d have not answered: %w", need, r.pending, ctx.Err())
		}
	}
	if len(r.failures) > 0 {
		return fmt.Errorf("%s: %w", need, r.failures[0])
	}
	return nil
}

func (r *round[T]) take(a answer[T]) {
	if r.pending--; a.err == nil {
		r.answers = append(r.answers, a)
	} else {
		r.failures = append(r.failures, fmt.Errorf("server %d: %w", a.node+1, a.err))
	}
}

// noMajority returns the error of a round that has failed. It wraps a refusal, which the client
// does not retry, only if so many servers refused that the rest could not make a majority.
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
