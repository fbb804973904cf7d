// Package batch sends concurrent requests to a store together.
package batch

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
)

// Max is the most requests in one batch.
const Max = 64

// patience is how long a batch in flight holds back the next. It grows up to
// fourfold with more in flight: a hung connection delays little, and a store that is
// slow is not flooded.
const patience = 50 * time.Millisecond

// rest is the least time from a batch that fails as a whole to the next. A store that
// refuses connections fails each at once, and many callers' retries would flood it.
const rest = 20 * time.Millisecond

// linger is the least time for which an idle goroutine waits for another batch.
const linger = 50 * time.Millisecond

var errUnreported = errors.New("the driver gave no result")

// A Lane sends requests in order of arrival. Those that arrive while a batch is
// in flight leave together in the next, so a lone request waits for nothing.
type Lane[Q, R any] struct {
	// Context ends all requests when it ends.
	Context context.Context
	// Timeout bounds each batch.
	Timeout time.Duration
	// Send is as the batch methods of backend.Conn.
	Send func(context.Context, []Q, backend.Report[R]) error
	// Key, if set, keeps requests with equal keys in different batches.
	Key func(*Q) string
	// Strict lets no batch overtake another, however long that takes.
	Strict bool

	mu       sync.Mutex
	queue    []*Op[Q, R]
	flying   int           // batches in flight
	newest   uint64        // the number of the last batch sent
	blocked  bool          // that batch is in flight, and holds back the queue
	overtake *time.Timer   // set while blocked and the queue is not empty
	idle     chan struct{} // to a goroutine that lingers
	called   bool          // a goroutine is on its way to take the next batch
	crowded  int           // counts down from the last batch that had several requests, or failed
}

// An Op is a request and, once it is done, its result.
type Op[Q, R any] struct {
	Request Q
	// Done gets the result, once, unless the Op is withdrawn. It must not block.
	Done func(R, error)

	state atomic.Int32
}

const (
	queued = iota
	sent
	finished
)

// Withdraw stops a request that has not been sent, and says whether it did.
func (op *Op[Q, R]) Withdraw() bool { return op.state.CompareAndSwap(queued, finished) }

func (op *Op[Q, R]) finish(result R, err error) {
	if op.state.CompareAndSwap(sent, finished) {
		op.Done(result, err)
	}
}

// Submit queues op and returns at once.
func (l *Lane[Q, R]) Submit(op *Op[Q, R]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, op)
	l.advance()
}

// Run is Submit, except that an idle lane sends op on the calling goroutine,
// which is then busy until the deadline at worst. That saves a lone request two
// goroutine switches.
func (l *Lane[Q, R]) Run(op *Op[Q, R], deadline time.Time) {
	l.mu.Lock()
	l.queue = append(l.queue, op)
	if l.blocked || l.called || l.crowded > 0 {
		l.advance()
		l.mu.Unlock()
		return
	}
	ops, n := l.take()
	l.mu.Unlock()

	failed := l.send(ops, deadline)

	l.mu.Lock()
	defer l.mu.Unlock()
	if failed { // the next goes to drain, where a rest holds up no caller
		l.crowded = max(l.crowded, 1)
	}
	l.landed(n)
	l.advance()
}

// advance sends the queue on its way, now or when the lane's patience ends.
func (l *Lane[Q, R]) advance() {
	switch {
	case len(l.queue) == 0, l.called:
	case !l.blocked:
		if l.called = true; l.idle == nil {
			l.idle = make(chan struct{})
		}
		select {
		case l.idle <- struct{}{}:
		default:
			go l.work()
		}
	case l.overtake == nil && !l.Strict:
		n := l.newest
		l.overtake = time.AfterFunc(patience<<min(l.flying-1, 2), func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.unblock(n)
			l.advance()
		})
	}
}

// work lingers, since a new goroutine must grow its stack again for a store's client.
func (l *Lane[Q, R]) work() {
	ticker := time.NewTicker(linger)
	defer ticker.Stop()
	l.drain()
	for used := true; ; {
		select {
		case <-l.idle:
			l.drain()
			used = true
		case <-ticker.C:
			if !used {
				return
			}
			used = false
		case <-l.Context.Done():
			return
		}
	}
}

func (l *Lane[Q, R]) drain() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.called {
		if l.crowded > 0 { // others that are about to ask can still join
			l.mu.Unlock()
			runtime.Gosched()
			l.mu.Lock()
		}
		l.called = false
		ops, n := l.take()
		l.mu.Unlock()
		sent := time.Now()
		failed := l.send(ops, sent.Add(l.Timeout))
		if failed {
			pace.Sleep(l.Context, rest-time.Since(sent), nil)
		}
		if l.mu.Lock(); failed {
			l.crowded = max(l.crowded, 1)
		}
		if l.landed(n); l.called || l.blocked || len(l.queue) == 0 {
			return
		}
		l.called = true
	}
}

// take removes the next batch from the queue, and numbers it.
func (l *Lane[Q, R]) take() ([]*Op[Q, R], uint64) {
	ops := make([]*Op[Q, R], 0, min(len(l.queue), Max))
	keys := map[string]bool{}
	seen, kept := 0, 0
	for ; seen < len(l.queue) && len(ops) < Max; seen++ {
		op := l.queue[seen]
		keyed := l.Key != nil && len(l.queue) > 1
		switch {
		case keyed && keys[l.Key(&op.Request)]:
			l.queue[kept] = op
			kept++
		case op.state.CompareAndSwap(queued, sent):
			ops = append(ops, op)
			if keyed {
				keys[l.Key(&op.Request)] = true
			}
		}
	}
	copy(l.queue[seen-kept:seen], l.queue[:kept])
	clear(l.queue[:seen-kept])
	l.queue = l.queue[seen-kept:]

	if l.crowded = max(l.crowded-1, 0); len(ops) > 1 {
		l.crowded = 4
	}
	l.flying++
	l.newest++
	l.blocked = true
	l.advance()
	return ops, l.newest
}

func (l *Lane[Q, R]) landed(n uint64) {
	l.flying--
	l.unblock(n)
}

func (l *Lane[Q, R]) unblock(n uint64) {
	if n != l.newest {
		return
	}
	l.blocked = false
	if l.overtake != nil {
		l.overtake.Stop()
		l.overtake = nil
	}
}

// send says whether every request failed.
func (l *Lane[Q, R]) send(ops []*Op[Q, R], deadline time.Time) (failed bool) {
	if len(ops) == 0 {
		return false
	}
	requests := make([]Q, len(ops))
	for i, op := range ops {
		requests[i] = op.Request
	}
	ctx, cancel := context.WithDeadline(l.Context, deadline)
	defer cancel()
	var served atomic.Bool
	err := ctx.Err()
	if err == nil {
		err = l.Send(ctx, requests, func(i int, result R, err error) {
			if ops[i].finish(result, err); err == nil {
				served.Store(true)
			}
		})
	}
	if err == nil {
		err = errUnreported
	}
	var none R
	for _, op := range ops {
		op.finish(none, err)
	}
	return !served.Load()
}
