package cas

import (
	"context"
	"errors"
	"sync"
	"time"
)

var errClosed = errors.New("the connection is closed")

// tasks are the goroutines that no caller waits for.
type tasks struct {
	life    context.Context
	end     context.CancelFunc
	timeout time.Duration // of one of their requests

	mu      sync.Mutex
	running sync.WaitGroup
}

func newTasks(timeout time.Duration) *tasks {
	life, end := context.WithCancel(context.Background())
	return &tasks{life: life, end: end, timeout: timeout}
}

// start says whether it did, which it does not after stop.
func (t *tasks) start(do func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.life.Err() != nil {
		return false
	}
	t.running.Go(do)
	return true
}

func (t *tasks) stop(ctx context.Context) {
	t.mu.Lock()
	t.end()
	t.mu.Unlock()
	stopped := make(chan struct{})
	go func() {
		t.running.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-ctx.Done():
	}
}

// A flight is a task whose callers share one run. It has its own deadline, since a
// caller with little time could otherwise keep it from ever finishing.
type flight struct {
	mu      sync.Mutex
	current *landing
}

type landing struct {
	done chan struct{}
	err  error
}

func (f *flight) join(t *tasks, do func(context.Context) error) *landing {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.current != nil {
		return f.current
	}
	l := &landing{done: make(chan struct{})}
	if f.current = l; !t.start(func() {
		ctx, cancel := context.WithTimeout(t.life, t.timeout)
		defer cancel()
		l.err = do(ctx)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.current = nil
		close(l.done)
	}) {
		l.err = errClosed
		close(l.done)
	}
	return l
}

func (l *landing) wait(ctx context.Context) error {
	select {
	case <-l.done:
		return l.err
	case <-ctx.Done():
		return ctx.Err()
	}
}
