// Package inbox hands a store's pushed messages to the claims that wait for them.
package inbox

import (
	"context"
	"sync"
	"time"
)

// keep is the least time for which a message waits for its claim. One that is
// missed costs the claim only its next poll.
const keep = 2 * time.Second

// A Mark is a moment in the life of an Inbox.
type Mark uint64

// An Inbox has the messages of one client.
type Inbox struct {
	feeds

	mu       sync.Mutex
	now      Mark
	wokenAll Mark
	waiting  map[string]chan int64 // by claim ID
	demand   chan struct{}         // if it is set, it is closed when a claim next waits

	// Messages that came before their claim began to wait.
	fresh, stale map[string]message
	rotated      time.Time
}

type message struct {
	seq int64
	at  Mark
}

// Mark returns the present moment. Take it before the request whose answer
// makes a claim wait.
func (b *Inbox) Mark() Mark {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.now
}

// deliver tells a claim that it was granted with seq, or with 0 that it should
// look again.
func (b *Inbox) deliver(id string, seq int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.now++
	if ch, ok := b.waiting[id]; ok {
		delete(b.waiting, id)
		ch <- seq
		return
	}
	if time.Since(b.rotated) > keep {
		b.fresh, b.stale, b.rotated = map[string]message{}, b.fresh, time.Now()
	}
	b.fresh[id] = message{seq, b.now}
}

// wakeAll tells every claim to look again, since messages may have been lost.
func (b *Inbox) wakeAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.now++
	b.wokenAll = b.now
	for _, ch := range b.waiting {
		ch <- 0
	}
	clear(b.waiting)
}

// wait returns the seq of the first message to a claim after since. It returns 0
// when limit has passed or ctx ends.
func (b *Inbox) wait(ctx context.Context, id string, since Mark, limit time.Duration) int64 {
	b.mu.Lock()
	early, ok := b.fresh[id]
	if !ok {
		early = b.stale[id]
	}
	delete(b.fresh, id)
	delete(b.stale, id)
	if early.at <= since {
		early = message{at: b.wokenAll}
	}
	if early.at > since {
		b.mu.Unlock()
		return early.seq
	}
	if b.waiting == nil {
		b.waiting = map[string]chan int64{}
	}
	ch := make(chan int64, 1)
	b.waiting[id] = ch
	if b.demand != nil {
		close(b.demand)
		b.demand = nil
	}
	b.mu.Unlock()

	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case seq := <-ch:
		return seq
	case <-timer.C:
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.waiting, id)
	return 0
}
