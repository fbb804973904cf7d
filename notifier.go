package anylock

import (
	"context"
	"sync"
	"time"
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
		go func() {
			for deliver := n.next(); deliver != nil; deliver = n.next() {
				deliver()
			}
		}()
	}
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
	return deliver
}

// flush waits until the backlog has been delivered, or ctx ends.
func (n *notifier) flush(ctx context.Context) {
	n.mu.Lock()
	idle := n.idle
	n.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-ctx.Done():
		}
	}
}
