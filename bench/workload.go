package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A workload is goroutines that lock and unlock in a loop. One of each is a pair.
type workload struct {
	name            string
	clients, each   int
	oneName         bool
	work, inBetween time.Duration
}

var workloads = []workload{
	{name: "solo", clients: 1, each: 1},
	{name: "spread", clients: 1, each: 64},
	{name: "hot", clients: 4, each: 16, oneName: true},
	{name: "busy", clients: 4, each: 16, oneName: true, work: time.Millisecond},
	{name: "relay", clients: 8, each: 1, oneName: true, work: time.Millisecond, inBetween: 2 * time.Millisecond},
}

// A lock is one goroutine's handle on one name.
type lock func(context.Context) (unlock func() error, err error)

// A client makes locks. Its cleanups run in reverse at the end of a round.
type client func(name string) (lock, error)

type cleanups []func()

func (c *cleanups) add(f func()) { *c = append(*c, f) }

func (c *cleanups) run() {
	for _, f := range slices.Backward(*c) {
		f()
	}
}

// An outcome is that of one round.
type outcome struct {
	pairs                int
	rate                 float64
	median, p99, longest time.Duration // of the waits
	served               int           // goroutines that had the lock before the end
}

var rounds atomic.Int64

// round runs a workload for a time. begin is called when the set-up is done, and the
// function that it returns when the last pair is.
func (w workload) round(ctx context.Context, length time.Duration, connect func(*cleanups) (client, error), begin func() func()) (outcome, error) {
	var later cleanups
	defer later.run()
	// Calls get a context that can be cancelled, as most have in a real program.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	limit := time.AfterFunc(time.Minute, cancel)
	defer limit.Stop()
	locks, err := w.prepare(ctx, connect, &later)
	if err != nil {
		return outcome{}, err
	}

	var mu sync.Mutex
	var o outcome
	var waits []time.Duration
	var running errgroup.Group
	inside := make([]atomic.Int32, len(locks))
	defer begin()()
	end := time.Now().Add(length)
	limit.Reset(length + 5*time.Second) // a wait that is still going on counts as that long
	for i, l := range locks {
		guard := &inside[i]
		if w.oneName {
			guard = &inside[0]
		}
		running.Go(func() error {
			own, pairs, err := w.loop(ctx, l, guard, end)
			mu.Lock()
			defer mu.Unlock()
			waits, o.pairs, o.served = append(waits, own...), o.pairs+pairs, o.served+min(pairs, 1)
			return err
		})
	}
	if err := running.Wait(); err != nil {
		return o, err
	}
	slices.Sort(waits)
	o.rate, o.pairs = float64(o.pairs)/length.Seconds(), len(waits)
	o.median, o.p99, o.longest = waits[len(waits)/2], waits[len(waits)*99/100], waits[len(waits)-1]
	return o, nil
}

// prepare connects, and uses each lock once so that no round pays for a first use.
func (w workload) prepare(ctx context.Context, connect func(*cleanups) (client, error), later *cleanups) (locks []lock, err error) {
	round := rounds.Add(1)
	for range w.clients {
		c, err := connect(later)
		if err != nil {
			return nil, err
		}
		for i := range w.each {
			name := fmt.Sprint("r", round)
			if !w.oneName {
				name = fmt.Sprint(name, "n", i)
			}
			l, err := c(name)
			if err != nil {
				return nil, err
			}
			unlock, err := l(ctx)
			if err != nil {
				return nil, err
			}
			if err := unlock(); err != nil {
				return nil, err
			}
			locks = append(locks, l)
		}
	}
	return locks, nil
}

var errOverlap = errors.New("two holders at once")

// loop returns all its waits, and the pairs that were granted before the end.
func (w workload) loop(ctx context.Context, l lock, inside *atomic.Int32, end time.Time) (waits []time.Duration, pairs int, err error) {
	for asked := time.Now(); len(waits) == 0 || asked.Before(end); asked = time.Now() {
		unlock, err := l(ctx)
		if ctx.Err() != nil {
			if err == nil { // a library that takes no context
				_ = unlock()
			}
			return append(waits, time.Since(asked)), pairs, nil
		}
		if err != nil {
			return waits, pairs, err
		}
		got := time.Now()
		alone := inside.Add(1) == 1
		if waits = append(waits, got.Sub(asked)); got.Before(end) {
			pairs++
		}
		time.Sleep(w.work)
		inside.Add(-1)
		if err := unlock(); err != nil {
			return waits, pairs, err
		}
		if !alone {
			return waits, pairs, errOverlap
		}
		time.Sleep(w.inBetween)
	}
	return waits, pairs, nil
}
