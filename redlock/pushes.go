package redlock

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock/internal/inbox"
)

// announcementWait is how long a claim that has been told of a vote waits to be told of a
// majority, before it asks.
const announcementWait = 5 * time.Millisecond

// pushes counts the votes that servers announce, which saves a new waiter the round that would
// ask for them. A vote is safe to count only if no yield that is under way can take it back. That
// is so if the server answered the claim's Acquire with a ticket and not a vote, and the claim has
// not been checked since.
type pushes struct {
	mu      sync.Mutex
	byClaim map[string]*announced
}

type announced struct {
	queuedOn [maxServers]bool
	seqs     [maxServers]int64
	timer    *time.Timer
}

// expect starts to count a claim's votes. A vote that is announced before this only wakes the claim.
func (p *pushes) expect(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.byClaim[id] = &announced{}
}

func (p *pushes) forget(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.byClaim, id)
}

func (p *pushes) noteQueued(id string, node int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if a := p.byClaim[id]; a != nil {
		a.queuedOn[node] = true
	}
}

// filter makes one server's feed give a seq only when a majority has announced it.
func (p *pushes) filter(feed inbox.Feed, node, majority int) inbox.Feed {
	return func(ctx context.Context, live func(), deliver func(string)) {
		feed(ctx, live, func(message string) {
			id, digits, _ := strings.Cut(message, " ")
			seq, _ := strconv.ParseInt(digits, 10, 64)
			p.mu.Lock()
			defer p.mu.Unlock()
			a := p.byClaim[id]
			if a == nil {
				deliver(id)
				return
			}
			a.seqs[node] = seq
			agree := 0
			for i := range a.seqs {
				if a.queuedOn[i] && a.seqs[i] == seq {
					agree++
				}
			}
			if a.timer == nil {
				a.timer = time.AfterFunc(announcementWait, func() { deliver(id) })
			}
			if agree == majority {
				a.timer.Stop()
				deliver(message)
			}
		})
	}
}
