// Package background runs a driver's housekeeping, with no goroutine between runs.
package background

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A Task is housekeeping that runs in the background, once it has been asked for.
type Task struct {
	// Do returns how soon it should run again, or 0 if only when asked.
	Do func(context.Context) time.Duration

	mu      sync.Mutex
	due     time.Time // zero unless timer is set
	timer   *time.Timer
	stopped bool
	cancel  context.CancelFunc // of the run in progress
	running sync.Mutex
	started atomic.Bool
}

// Within sees to it that a run starts no later than d from now.
func (t *Task) Within(d time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	due := time.Now().Add(d)
	if t.stopped || !t.due.IsZero() && !due.Before(t.due) {
		return
	}
	if t.due = due; t.timer == nil {
		t.timer = time.AfterFunc(d, t.run)
	} else {
		t.timer.Reset(d)
	}
}

// Start asks for a run within a minute. The first call asks for one at once, so that even a
// short-lived process does its share of the housekeeping.
func (t *Task) Start() {
	if t.started.Swap(true) {
		t.Within(time.Minute)
	} else {
		t.Within(0)
	}
}

func (t *Task) run() {
	t.running.Lock()
	defer t.running.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	t.mu.Lock()
	stopped := t.stopped
	t.due, t.cancel = time.Time{}, cancel
	t.mu.Unlock()
	if stopped {
		return
	}
	if again := t.Do(ctx); again > 0 {
		t.Within(again)
	}
}

// Stop ends the run in progress, and allows no more.
func (t *Task) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped = true; t.timer != nil {
		t.timer.Stop()
	}
	if t.cancel != nil {
		t.cancel()
	}
}
