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
	holders         int32 // that one name admits, if that is more than one
	work, inBetween time.Duration
	latency         time.Duration // of a round trip
	warmUp          time.Duration // before the pairs count
}

// A lock is one goroutine's handle on one name.
type lock func(context.Context) (unlock func() error, err error)

// A client makes locks. Its cleanups run in reverse at the end of a round.
type client func(name string) (lock, error)

type cleanups struct {
	mu    sync.Mutex
	all   []func()
	first []func() // These run at the same time, since each may take a round trip.
}

func (c *cleanups) addFirst(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.first = append(c.first, f)
}

func (c *cleanups) add(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all = append(c.all, f)
}

func (c *cleanups) run() {
	_ = spread(len(c.first), func(i int) error {
		c.first[i]()
		return nil
	})
	for _, f := range slices.Backward(c.all) {
		f()
	}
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
	var waits []time.Duration
	var running errgroup.Group
	o, inside := outcome{goroutines: len(locks)}, make([]atomic.Int32, len(locks))
	defer begin()()
	start := time.Now().Add(w.warmUp)
	end := start.Add(length)
	limit.Reset(time.Until(end) + w.patience())
	for i, l := range locks {
		guard := &inside[i]
		if w.oneName {
			guard = &inside[0]
		}
		running.Go(func() error {
			own, pairs, err := w.loop(ctx, l, guard, start, end)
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

// crowded says whether a workload has too many goroutines on one name to serve each in every round.
func (w workload) crowded() bool { return w.oneName && w.each > 64 }

// patience is how long after its end a round cuts off the waits that are still going on.
func (w workload) patience() time.Duration {
	if w.crowded() {
		return 0
	}
	return 2 * time.Second
}

// prepare connects, and uses each lock once so that no round pays for a first use.
func (w workload) prepare(ctx context.Context, connect func(*cleanups) (client, error), later *cleanups) ([]lock, error) {
	round, locks := rounds.Add(1), make([]lock, w.clients*w.each)
	for j := range w.clients {
		c, err := connect(later)
		if err != nil {
			return nil, err
		}
		var first errgroup.Group
		if first.SetLimit(256); w.oneName {
			first.SetLimit(1)
		}
		for i := j * w.each; i < (j+1)*w.each; i++ {
			name := fmt.Sprint("r", round)
			if !w.oneName {
				name = fmt.Sprint(name, "n", i)
			}
			first.Go(func() (err error) {
				if locks[i], err = c(name); err != nil || w.crowded() {
					return err
				}
				unlock, err := locks[i](ctx)
				if err != nil {
					return err
				}
				return unlock()
			})
		}
		if err := first.Wait(); err != nil {
			return nil, err
		}
	}
	return locks, nil
}

var errOverlap = errors.New("too many holders at once")

// loop returns its waits that ended after start, and how many of them did so before end.
func (w workload) loop(ctx context.Context, l lock, inside *atomic.Int32, start, end time.Time) (waits []time.Duration, pairs int, err error) {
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
		got, holders := time.Now(), inside.Add(1)
		if !got.Before(start) {
			if waits = append(waits, got.Sub(asked)); got.Before(end) {
				pairs++
			}
		}
		time.Sleep(w.work)
		inside.Add(-1)
		if err := unlock(); err != nil && ctx.Err() == nil {
			return waits, pairs, err
		}
		if holders > max(w.holders, 1) {
			return waits, pairs, errOverlap
		}
		time.Sleep(w.inBetween)
	}
	return waits, pairs, nil
}
