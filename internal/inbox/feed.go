package inbox

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/internal/pace"
)

const (
	// Quiet is how long a feed may be silent before it checks its connection.
	Quiet = 5 * time.Second
	// longestSleep bounds the delay that a missed message causes.
	longestSleep = 900 * time.Millisecond
	// pollInterval is how often waiters poll while no feed is live.
	pollInterval = 100 * time.Millisecond
	// longestRetry bounds the pause before a feed that keeps failing is tried again.
	longestRetry = 30 * time.Second
)

// A Feed subscribes to a server's messages, and returns when that fails or ctx ends.
// It calls live once it is sure to miss none. A message is "<claim ID> <seq>".
type Feed func(ctx context.Context, live func(), deliver func(message string))

type feeds struct {
	all     []Feed
	live    atomic.Int32
	start   sync.Once
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// New returns an Inbox that starts its feeds when the first claim waits.
func New(feeds ...Feed) *Inbox {
	b := &Inbox{}
	b.all = feeds
	b.ctx, b.stop = context.WithCancel(context.Background())
	return b
}

// Wait returns the seq of a grant that was announced after since, or 0 if the claim
// should look again. Nothing announces an expiry, so it waits no longer than limit, which
// is the time until a holder could expire.
func (b *Inbox) Wait(ctx context.Context, id string, since Mark, limit time.Duration) int64 {
	b.start.Do(func() {
		for _, feed := range b.all {
			b.running.Go(func() { b.run(feed) })
		}
	})
	// Waiters whose pauses end on the same beat are checked in one batch.
	if b.live.Load() == 0 {
		limit = min(limit, pace.Align(pollInterval))
	} else if limit >= longestSleep {
		limit = pace.Align(longestSleep)
	}
	return b.wait(ctx, id, since, limit)
}

func (b *Inbox) run(feed Feed) {
	failingSince := time.Now()
	for failures := 1; b.ctx.Err() == nil; failures++ {
		live := false
		feed(b.ctx, func() {
			if !live {
				live, failures = true, 1
				b.live.Add(1)
			}
			b.wakeAll()
		}, func(message string) {
			id, digits, _ := strings.Cut(message, " ")
			seq, _ := strconv.ParseInt(digits, 10, 64)
			b.deliver(id, seq)
		})
		if live {
			b.live.Add(-1)
			failingSince = time.Now()
		}
		// A server may refuse subscriptions for good, and each try costs it a connection.
		// Waiters poll meanwhile, so the pause can grow, and an idle client need not try at all.
		pace.Sleep(b.ctx, max(pace.Backoff(failures), min(time.Since(failingSince), longestRetry)), nil)
		b.awaitDemand()
	}
}

// awaitDemand returns when a claim waits, or the feeds are stopped.
func (b *Inbox) awaitDemand() {
	b.mu.Lock()
	if len(b.waiting) > 0 {
		b.mu.Unlock()
		return
	}
	if b.demand == nil {
		b.demand = make(chan struct{})
	}
	demand := b.demand
	b.mu.Unlock()
	select {
	case <-demand:
	case <-b.ctx.Done():
	}
}

// Stop ends the feeds, and returns a channel that is closed when they have ended.
func (b *Inbox) Stop() <-chan struct{} {
	b.start.Do(func() {})
	b.stop()
	done := make(chan struct{})
	go func() {
		b.running.Wait()
		close(done)
	}()
	return done
}
