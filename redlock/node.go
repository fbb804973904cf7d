package redlock

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/redisq"
	"github.com/anylock/anylock/internal/transport/lane"
)

// maxBacklog bounds the calls that wait for a silent server.
const maxBacklog = 512

// maxReads bounds the requests to one server that take a connection each. The client's own bound
// does not cover them, because a call returns once a majority has answered, while its request to
// a silent server goes on.
const maxReads = 32

// longestGather bounds the time for which a busy lane waits for more calls.
const longestGather = 10 * time.Millisecond

var errBacklog = errors.New("too many requests are unanswered")

// A node is one of the servers. A round does not wait for all of them, so its
// lane keeps a claim's later requests behind its earlier ones.
type node struct {
	redisq.Server
	ordered  callLane
	renewals callLane
	reads    *semaphore.Weighted
	missed   *missedReleases
}

// A callLane pipelines calls to one server.
type callLane struct {
	lane    *lane.Lane[*laneCall]
	backlog atomic.Int32
}

type laneCall struct {
	lane.Ticket
	call *redisq.Call
	done func(redisq.Reply, error)
}

// start readies the lane. A strict one keeps its calls in order, even if the server is slow.
func (l *callLane) start(ctx context.Context, s redisq.Server, timeout time.Duration, strict bool) {
	send := func(batch []*laneCall) (outcome lane.Outcome) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		calls := make([]*redisq.Call, len(batch))
		for i := range batch {
			calls[i] = batch[i].call
		}
		sent := time.Now()
		for i, r := range s.Run(ctx, calls, 0) {
			batch[i].done(r.Reply, r.Err)
			l.backlog.Add(-1)
			outcome = max(outcome, lane.OutcomeOf(r.Err))
		}
		// On a long link, the calls that these answers lead to would just miss the next batch, and
		// then wait a whole round trip for the one after it.
		if gather := min(time.Since(sent)/8, longestGather); gather >= time.Millisecond && l.backlog.Load() > 0 {
			pace.Sleep(ctx, gather, nil)
		}
		return outcome
	}
	l.lane = lane.New(ctx, lane.Config[*laneCall]{Size: backend.MaxBatch, MinWindow: 1, MaxWindow: 1, Timeout: timeout, Strict: strict, Send: send})
}

func (l *callLane) send(call *redisq.Call, done func(redisq.Reply, error)) {
	if l.backlog.Add(1) > maxBacklog {
		l.backlog.Add(-1)
		done(redisq.Reply{}, errBacklog)
		return
	}
	l.lane.Add(&laneCall{call: call, done: done})
}
