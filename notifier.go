package anylock

import (
	"context"
	"sync"
	"time"

	"github.com/anylock/anylock/internal/pace"
)

// A notifier drops what it is given once it has maxBacklog calls waiting and is maxLag behind.
// A burst, such as the loss of many locks at once, thus arrives whole, and user code that is stuck
// costs bounded memory.
const (
	maxBacklog = 1024
	maxLag     = 5 * time.Second
)

// A notifier calls the user's code in order, on a goroutine of its own, so that code which blocks
// holds up nothing else. The zero value is ready for use.
type notifier struct {
	mu      sync.Mutex
	backlog []notification
	taken   uint64        // from the backlog, ever
	idle    chan struct{} // closed when the goroutine ends; nil while there is none
}

type notification struct {
	posted  time.Time
	deliver func()
}

func (n *notifier) post(deliver func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	now := time.Now()
	if len(n.backlog) >= maxBacklog && now.Sub(n.backlog[0].posted) > maxLag {
		return
	}
	if n.backlog = append(n.backlog, notification{now, deliver}); n.idle == nil {
		n.idle = make(chan struct{})
		go n.run()
	}
}

func (n *notifier) run() {
	finished := false
	defer func() {
		if !finished { // The user's code has called runtime.Goexit, as t.Fatal does.
			go n.run()
		}
	}()
	for deliver := n.next(); deliver != nil; deliver = n.next() {
		deliver()
	}
	finished = true
}

func (n *notifier) next() (deliver func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.backlog) == 0 {
		close(n.idle)
		n.backlog, n.idle = nil, nil
		return nil
	}
	deliver, n.backlog[0] = n.backlog[0].deliver, notification{}
	n.backlog = n.backlog[1:]
	n.taken++
	return deliver
}

// flush waits until the backlog has been delivered, or ctx ends. It gives up on user code that is
// stuck in one call, since that call may be waiting for flush itself.
func (n *notifier) flush(ctx context.Context) {
	const stuckAfter = 250 * time.Millisecond
	for idle, taken := n.progress(); idle != nil && ctx.Err() == nil; {
		pace.Sleep(ctx, stuckAfter, idle)
		before := taken
		idle, taken = n.progress()
		if taken == before {
			return
		}
	}
}

func (n *notifier) progress() (idle <-chan struct{}, taken uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.idle, n.taken
}
