// Package lane sends concurrent requests of one kind to a store in batches, with as many batches in
// flight as the link and the store can use.
package lane

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/anylock/anylock/internal/pace"
)

const (
	// rest is the least time for which a batch that fails as a whole keeps its place in the window.
	// A store that refuses connections fails each at once, and many callers' retries would flood it.
	rest = 20 * time.Millisecond

	// linger is the time for which an idle goroutine waits for another batch. A new one
	// would have to grow its stack again for the store's client.
	linger = 50 * time.Millisecond

	// crowdMemory is for how many batches a lane stays crowded after one with several requests.
	crowdMemory = 4
)

// Config describes a Lane.
type Config[T Item] struct {
	// Size is the most requests in one batch.
	Size int
	// MinWindow and MaxWindow bound the batches in flight, apart from those that seem to hang.
	MinWindow, MaxWindow int
	// Timeout, if set, is the longest time that Send takes.
	Timeout time.Duration
	// Strict lets no batch overtake one that seems to hang. With a window of 1, the store then
	// gets the requests in order.
	Strict bool
	// Key, if set, keeps requests with equal keys in different batches.
	Key func(T) string

	// Send carries out a batch. The slice is used again once it has returned.
	Send func(batch []T) Outcome
	// Drop is told of a request that will not be sent because of its Deadline.
	Drop func(T)
}

// An Outcome says how much of a batch the store has served.
type Outcome uint8

// A batch that is PartlyServed has waited for a part of the store that is down, such as one node
// of a cluster. Its duration says nothing about the rest.
const (
	Failed Outcome = iota
	PartlyServed
	Served
)

// OutcomeOf returns the Outcome of a batch that succeeds or fails as a whole.
func OutcomeOf(err error) Outcome {
	if err != nil {
		return Failed
	}
	return Served
}

// A Lane has no timer for forming batches. Requests that arrive while the window is full leave
// together in the next batch, so a lone request waits for nothing.
type Lane[T Item] struct {
	ctx    context.Context
	config Config[T]
	idle   chan struct{} // to a goroutine that lingers

	mu      sync.Mutex
	queue   queue[T]
	flow    flow
	timer   *time.Timer // for the next departure, while the queue waits for one
	timerAt time.Time   // zero unless timer is set
	called  bool        // a goroutine is on its way to take the next batch
	crowded int         // counts down from the last batch that had several requests, or failed
}

// New returns a Lane. It keeps no idle goroutine once ctx has ended.
func New[T Item](ctx context.Context, config Config[T]) *Lane[T] {
	return &Lane[T]{ctx: ctx, config: config, idle: make(chan struct{}), queue: queue[T]{origin: time.Now()}, flow: flow{
		least: config.MinWindow, most: config.MaxWindow, window: config.MinWindow, strict: config.Strict, timeout: config.Timeout,
	}}
}

// Add queues requests, and returns at once.
func (l *Lane[T]) Add(items ...T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for _, item := range items {
		item.ticket().unhindered = l.idleLocked()
		l.queue.add(item, now)
	}
	l.advanceLocked(now)
}

func (l *Lane[T]) idleLocked() bool {
	return len(l.queue.entries) == 0 && l.flow.active+l.flow.overtaken == 0
}

// Board lets the caller send a request itself, if the lane is idle. That saves a lone request two
// goroutine switches. If Board returns true, the request is marked as sent, and Land must follow.
func (l *Lane[T]) Board(item T) (Flight, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.idleLocked() || l.crowded > 0 {
		return Flight{}, false
	}
	now := time.Now()
	if !item.ticket().MarkSent(now) {
		return Flight{}, false
	}
	return l.flow.depart(now), true
}

// Land ends a Flight that Board began.
func (l *Lane[T]) Land(flight Flight, outcome Outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.advanceLocked(l.landLocked(flight, outcome))
}

func (l *Lane[T]) landLocked(flight Flight, outcome Outcome) (now time.Time) {
	now = time.Now()
	l.flow.land(now, flight, outcome, len(l.queue.entries) > 0)
	if outcome == Failed { // The next goes by a goroutine of the lane's, where a rest holds up no caller.
		l.crowded = max(l.crowded, 1)
	}
	return now
}

// readyLocked says whether a batch is to leave now. If one is to leave later, it sets the timer.
func (l *Lane[T]) readyLocked(now time.Time) bool {
	q := &l.queue
	if len(q.entries) == 0 || l.called {
		return false
	}
	full := len(q.entries) >= l.config.Size || len(q.heldBack) > 0
	at, ok := l.flow.nextDeparture(full, q.maxDelay)
	if !ok || !at.After(now) {
		return ok
	}
	if l.timerAt.IsZero() || at.Before(l.timerAt) {
		l.timerAt = at
		if l.timer == nil {
			l.timer = time.AfterFunc(at.Sub(now), l.onTimer)
		} else {
			l.timer.Reset(at.Sub(now))
		}
	}
	return false
}

func (l *Lane[T]) onTimer() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timerAt = time.Time{}
	l.advanceLocked(time.Now())
}

// advanceLocked calls a goroutine if a batch is to leave.
func (l *Lane[T]) advanceLocked(now time.Time) {
	if !l.readyLocked(now) {
		return
	}
	l.called = true
	select {
	case l.idle <- struct{}{}:
	default:
		go l.work()
	}
}

func (l *Lane[T]) work() {
	retirement := time.NewTimer(linger)
	defer retirement.Stop()
	var batch []T
	for {
		batch = l.drain(batch)
		retirement.Reset(linger)
		select {
		case <-l.idle:
		case <-retirement.C:
			return
		case <-l.ctx.Done():
			return
		}
	}
}

// drain sends batches for as long as the next is ready when the last has landed. It takes
// and returns an empty slice, whose memory the batches share.
func (l *Lane[T]) drain(spare []T) []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		if l.crowded > 0 { // Others that are about to ask can still join.
			l.mu.Unlock()
			runtime.Gosched()
			l.mu.Lock()
		}
		l.called = false
		batch, dropped, flight := l.departLocked(time.Now(), spare)
		l.mu.Unlock()

		if len(dropped) > l.config.Size { // So many would make the batch late too.
			go l.drop(dropped)
		} else {
			l.drop(dropped)
		}
		if len(batch) == 0 {
			l.mu.Lock()
			return spare
		}
		outcome := l.config.Send(batch)
		clear(batch)
		spare = batch[:0]
		if outcome == Failed {
			pace.Sleep(l.ctx, rest-time.Since(flight.sent), nil)
		}

		l.mu.Lock()
		if !l.readyLocked(l.landLocked(flight, outcome)) {
			return spare
		}
		l.called = true
	}
}

func (l *Lane[T]) drop(items []T) {
	for _, item := range items {
		l.config.Drop(item)
	}
}

func (l *Lane[T]) departLocked(now time.Time, spare []T) (batch, dropped []T, flight Flight) {
	// A batch that failed since this goroutine was called may have narrowed the window.
	if !l.readyLocked(now) {
		return nil, nil, Flight{}
	}
	var patience time.Duration
	batch, dropped = l.queue.take(now, spare, l.config.Size, l.config.Key, func(e entry[T]) bool {
		t := e.item.ticket()
		if had := t.Deadline.Sub(e.queued); had > 0 && (patience == 0 || had < patience) {
			patience = had
		}
		return !t.unhindered && l.flow.tooLate(now, e.queued, t.Deadline, len(l.queue.entries) > l.config.MaxWindow*l.config.Size)
	})
	if len(batch) == 0 {
		return nil, dropped, Flight{}
	}
	l.crowded = max(l.crowded-1, 0)
	if len(batch) > 1 {
		l.crowded = crowdMemory
	}
	flight = l.flow.depart(now)
	flight.full, flight.patience = len(batch) > 1 && len(batch) == l.config.Size, patience
	l.advanceLocked(now)
	return batch, dropped, flight
}
