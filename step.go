package anylock

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/pace"
)

// step gives the engine one event, and carries out its decisions. It reads the clock under the
// mutex, so the engine never sees time go back.
func (c *Client) step(event func(now time.Time)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	event(time.Now())
	c.applyLocked()
}

// lockAfter locks c.mu for one of a crowd of callers, which wait for their turn at the door. Only one of
// them is then ever ahead of a reply, a renewal or an unlock. Behind thousands, each reply would come too
// late for its call, and an overloaded client would serve nobody.
func (c *Client) lockAfter(door *sync.Mutex) {
	door.Lock()
	defer door.Unlock()
	c.mu.Lock()
}

// applyLocked carries out the engine's effects. None of them blocks or runs the user's code.
func (c *Client) applyLocked() {
	effects := &c.engine.Effects
	for _, holder := range effects.End {
		holder.End()
	}
	for _, watch := range effects.Cancel {
		c.transport.Cancel(watch)
	}
	c.transport.Send(effects.Send)
	for _, caller := range effects.Wake {
		caller.Wake()
	}
	for _, n := range effects.Notices {
		if n.Kind == engine.HoldLost {
			c.logLater(slog.LevelWarn, "lock lost", slog.String("name", n.Name), slog.Int64("token", n.Token), slog.Any("error", n.Err))
		} else {
			c.logLater(slog.LevelDebug, "attempt failed", slog.String("name", n.Name), slog.Any("error", n.Err))
		}
	}
	effects.Reset()

	// A timer that is too early does no harm, so most steps leave it alone.
	if next, ok := c.engine.Next(); ok && (c.tickAt.IsZero() || next.Before(c.tickAt)) {
		c.tickAt = next
		if c.ticker == nil {
			c.ticker = time.AfterFunc(pace.Ahead(time.Until(next)), c.tick)
		} else {
			c.ticker.Reset(pace.Ahead(time.Until(next)))
		}
	}
	c.conditions = slices.DeleteFunc(c.conditions, condition.signal)
}

func (c *Client) tick() {
	c.step(func(now time.Time) {
		c.tickAt = time.Time{}
		c.engine.Tick(now)
	})
}

func (c *Client) onReply(r *engine.Request, reply engine.Reply) {
	c.step(func(now time.Time) { c.engine.OnReply(now, r, reply) })
}

// A condition is a state of the engine's that a goroutine waits for.
type condition struct {
	holds func() bool
	met   chan struct{}
}

func (c condition) signal() (met bool) {
	met = c.holds()
	if met {
		close(c.met)
	}
	return met
}

// stepUntil is step, and then waits until holds says so, or ctx ends. holds is called under the mutex.
func (c *Client) stepUntil(ctx context.Context, event func(now time.Time), holds func() bool) error {
	met := make(chan struct{})
	c.step(func(now time.Time) {
		event(now)
		c.conditions = append(c.conditions, condition{holds, met})
	})
	select {
	case <-met:
	case <-ctx.Done():
	}
	if isClosed(met) {
		return nil
	}
	return ctx.Err()
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
