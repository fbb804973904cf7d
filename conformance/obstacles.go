package conformance

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A method is one of backend.Conn's that makes a request.
type method uint8

const (
	methodPing method = iota
	methodAcquire
	methodCheck
	methodRenew
	methodRelease
	methodInspect
	methodNames
	methodSetValue
	methodRemember
	methodRecall
)

// An obstacle decides when a request that comes to a tap is sent on to the driver, if ever. A case
// thus gives every store the same capacity or the same fault, whatever the machine.
type obstacle func(ctx context.Context, m method, send func() error) error

// rateLimit lets through so many requests a second, in their order of arrival. As in a store, a
// request uses up its turn even if its sender has given up.
func rateLimit(perSecond int) obstacle {
	var mu sync.Mutex
	var free time.Time
	nextTurn := func() time.Time {
		mu.Lock()
		defer mu.Unlock()
		if now := time.Now(); free.Before(now) {
			free = now
		}
		free = free.Add(time.Second / time.Duration(perSecond))
		return free
	}
	return func(ctx context.Context, _ method, send func() error) error {
		if err := delay(ctx, time.Until(nextTurn())); err != nil {
			return err
		}
		return send()
	}
}

// breakOneAcquire makes the next Acquire end as fail does, and lets all other requests through.
func breakOneAcquire(fail func(context.Context) error) obstacle {
	var broken atomic.Bool
	return func(ctx context.Context, m method, send func() error) error {
		if m == methodAcquire && !broken.Swap(true) {
			return fail(ctx)
		}
		return send()
	}
}

// A bottleneck serves one Acquire at a time, and adds a delay to each.
type bottleneck struct {
	delay  time.Duration
	turn   chan struct{}
	served atomic.Int64
	busy   atomic.Int64 // for so many nanoseconds
}

func newBottleneck(delay time.Duration) *bottleneck {
	return &bottleneck{delay: delay, turn: make(chan struct{}, 1)}
}

// pass is an obstacle.
func (b *bottleneck) pass(ctx context.Context, m method, send func() error) error {
	if m != methodAcquire {
		return send()
	}
	select {
	case b.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func(start time.Time) {
		b.busy.Add(int64(time.Since(start)))
		b.served.Add(1)
		<-b.turn
	}(time.Now())
	if err := delay(ctx, b.delay); err != nil {
		return err
	}
	return send()
}

// capacity is how many requests it could have served in d. It counts the time that the store took
// too, so a slow store or a busy machine lowers what is expected of the client.
func (b *bottleneck) capacity(d time.Duration) float64 {
	return float64(b.served.Load()) * float64(d) / float64(b.busy.Load())
}
