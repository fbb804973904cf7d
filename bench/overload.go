package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// overloadDeadline is how long a caller waits for its lock.
const overloadDeadline = 500 * time.Millisecond

// overload finds a client's capacity with more callers than it has requests in flight. It then offers
// twice as many calls a second, whether or not the earlier ones have ended.
func (s *site) overload() []entry {
	saturated := s.entry(workload{clients: 1, each: 2500, latency: far, warmUp: time.Second}, ours("capacity", baseline))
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
	names, start := &namePool{round: rounds.Add(1)}, time.Now()
	for n := 0; time.Since(start) < warmUp+length; time.Sleep(time.Millisecond) {
		for due := int(time.Since(start).Seconds() * perSecond); n < due; n++ {
			calls.Go(func() {
				name := names.take()
				defer names.giveBack(name)
				ctx, cancel := context.WithTimeout(ctx, overloadDeadline)
				defer cancel()
				lease, err := c.Lock(ctx, name)
				if err != nil || c.Unlock(ctx, lease) != nil {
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

// A namePool gives each call a name of its own. It uses them again, as the callers that found the
// capacity did, because a new name costs some stores more.
type namePool struct {
	round int64
	mu    sync.Mutex
	made  int
	free  []string
}

func (p *namePool) take() (name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == 0 {
		p.made++
		return fmt.Sprint("r", p.round, "n", p.made)
	}
	name, p.free = p.free[len(p.free)-1], p.free[:len(p.free)-1]
	return name
}

func (p *namePool) giveBack(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, name)
}
