package main

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
)

// overloadDeadline is how long a caller waits for its lock.
const overloadDeadline = 500 * time.Millisecond

// overload finds a client's capacity with more callers than it has requests in flight. It then offers
// twice as many calls a second, whether or not the earlier ones have ended. Every call has a new name,
// which costs some stores more, because the offered calls cannot keep to a fixed set.
func (s *site) overload() []entry {
	callers := wholeCall("capacity", pairOnNewName)
	callers.role = baseline
	saturated := s.entry(workload{clients: 1, each: 2500, latency: far, warmUp: time.Second}, callers)
	var capacity float64
	measure := saturated.round
	saturated.round = func(ctx context.Context, length time.Duration) (outcome, error) {
		o, err := measure(ctx, length)
		capacity = o.rate
		return o, err
	}
	return []entry{saturated, {name: "twice the capacity", round: func(ctx context.Context, length time.Duration) (outcome, error) {
		return s.offer(ctx, 2*capacity, length)
	}}}
}

func pairOnNewName(ctx context.Context, c *anylock.Client, name string) error {
	lease, err := c.Lock(ctx, newKey(name))
	if err != nil {
		return err
	}
	return c.Unlock(ctx, lease)
}

// offer counts the pairs that end in the round. Its warm-up lets the backlog reach the deadline.
func (s *site) offer(ctx context.Context, perSecond float64, length time.Duration) (outcome, error) {
	const warmUp = 3 * overloadDeadline
	var later cleanups
	defer later.run()
	_, addrs, err := startProxies(s.Store, far, &later)
	if err != nil {
		return outcome{}, err
	}
	c, err := s.open(ctx, addrs, &later)
	if err != nil {
		return outcome{}, err
	}
	var calls sync.WaitGroup
	var pairs atomic.Int64
	start := time.Now()
	for n := 0; time.Since(start) < warmUp+length; time.Sleep(time.Millisecond) {
		for due := int(time.Since(start).Seconds() * perSecond); n < due; n++ {
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, overloadDeadline)
				defer cancel()
				if pairOnNewName(ctx, c, "offered") != nil {
					return
				}
				if at := time.Since(start); at > warmUp && at <= warmUp+length {
					pairs.Add(1)
				}
			})
		}
	}
	calls.Wait()
	return outcome{rate: float64(pairs.Load()) / length.Seconds()}, nil
}
