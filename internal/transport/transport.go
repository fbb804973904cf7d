// Package transport carries a client's requests to its driver. It batches them, limits how many
// are in flight, gives the driver's errors their kinds, and judges whether the store is down.
//
// Each kind of request has a lane of its own, so that none can starve another. In particular,
// renewals and releases have capacity that nothing else can use.
package transport

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/secret"
	"github.com/anylock/anylock/internal/transport/lane"
)

// maxWindow is the most batches of one kind that are in flight to a store that answers.
const maxWindow = 16

// Config is what a Transport knows of its client.
type Config struct {
	Timeout time.Duration
	Secrets *secret.Keeper
	NewID   func() string

	// OnReply takes the result of each request that its sender has not withdrawn. It is called
	// from many goroutines, but never from within Send, and must not block.
	OnReply func(*engine.Request, engine.Reply)
	// OnRenewalFailure is told of each batch of renewals that failed in whole or in part.
	OnRenewalFailure func(error)
	// OnOutage is told when an outage begins, and when it has ended. It must not block.
	OnOutage func(Outage)
}

// A Transport is safe for concurrent use.
type Transport struct {
	conn   backend.Conn
	config Config
	ctx    context.Context // the parent of all requests
	stop   context.CancelFunc
	health health

	deadlines deadlines

	batches       [engine.Watch]*lane.Lane[*engine.Request] // by kind
	sharers       *lane.Lane[*engine.Request]               // takes the acquires that are not exclusive, unless it is nil
	reads, writes *lane.Lane[*single]
	// These are nil unless the driver is a backend.Recorder.
	recalls *lane.Lane[*errand[string, backend.Recalled]]
	memos   *lane.Lane[*errand[backend.Memo, backend.Remembered]]

	mu      sync.Mutex
	watches map[*engine.Request]context.CancelFunc
}

// New returns a Transport to conn.
func New(conn backend.Conn, config Config) *Transport {
	t := &Transport{conn: conn, config: config, watches: map[*engine.Request]context.CancelFunc{}}
	t.ctx, t.stop = context.WithCancel(context.Background())
	t.health = health{ctx: t.ctx, timeout: config.Timeout, probe: t.probe, yield: runtime.Gosched, report: config.OnOutage}
	t.deadlines = deadlines{parent: t.ctx, tolerance: config.Timeout / sharedPart}
	for kind := range engine.Watch {
		c := lane.Config[*engine.Request]{
			Size: backend.MaxBatch, MinWindow: 1, MaxWindow: maxWindow, Timeout: config.Timeout,
			Send: func(batch []*engine.Request) lane.Outcome { return t.sendBatch(batch, time.Now().Add(t.limit(batch))) },
			Drop: func(r *engine.Request) { config.OnReply(r, engine.Reply{Err: engine.ErrUnsent}) },
		}
		if kind == engine.Renew {
			c.Size = backend.MaxRenewBatch
		}
		if kind == engine.Acquire && !conn.Info().OrdersClaims {
			if conn.Info().GroupsSharers {
				t.sharers = lane.New(t.ctx, c)
			}
			c.Key = func(r *engine.Request) string { return r.Claim.Name }
		}
		t.batches[kind] = lane.New(t.ctx, c)
	}
	t.reads, t.writes = t.newSingleLane(maxReads), t.newSingleLane(maxWrites)
	if recorder, ok := conn.(backend.Recorder); ok {
		t.startResultLanes(recorder)
	}
	return t
}

// Stop ends all requests. It does not close the connection.
func (t *Transport) Stop() {
	t.stop()
	t.health.stop()
}

// Down says whether the store is known not to answer.
func (t *Transport) Down(now time.Time) bool { return t.health.down(now) }

// Send queues requests, and returns at once.
func (t *Transport) Send(requests []*engine.Request) {
	for len(requests) > 0 {
		l := t.laneOf(requests[0])
		n := slices.IndexFunc(requests, func(r *engine.Request) bool { return t.laneOf(r) != l })
		if n < 0 {
			n = len(requests)
		}
		if l == nil {
			t.startWatches(requests[:n])
		} else {
			l.Add(requests[:n]...)
		}
		requests = requests[n:]
	}
}

// laneOf returns nil for a watch.
func (t *Transport) laneOf(r *engine.Request) *lane.Lane[*engine.Request] {
	switch {
	case r.Kind == engine.Watch:
		return nil
	case r.Kind == engine.Acquire && r.Claim.Limit > 1 && t.sharers != nil:
		return t.sharers
	}
	return t.batches[r.Kind]
}

// A Direct is a request that its caller is to send itself.
type Direct struct {
	request *engine.Request
	flight  lane.Flight
}

// Reserve takes a request for SendDirect instead of Send, if its lane is idle.
func (t *Transport) Reserve(r *engine.Request) (Direct, bool) {
	flight, ok := t.laneOf(r).Board(r)
	return Direct{r, flight}, ok
}

// SendDirect returns when the request has had its reply, which is by its Deadline or the timeout.
func (t *Transport) SendDirect(d Direct) {
	deadline := d.request.Deadline
	if deadline.IsZero() {
		deadline = time.Now().Add(t.config.Timeout)
	}
	t.laneOf(d.request).Land(d.flight, t.sendBatch([]*engine.Request{d.request}, deadline))
}

// limit returns how long a batch may take.
func (t *Transport) limit(batch []*engine.Request) time.Duration {
	if batch[0].Kind != engine.Renew {
		return t.config.Timeout
	}
	var longest time.Duration
	for _, r := range batch {
		longest = max(longest, r.AnswerWithin)
	}
	return min(t.config.Timeout, longest)
}

func (t *Transport) startWatches(requests []*engine.Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range requests {
		if !r.MarkSent(time.Now()) {
			continue
		}
		ctx, cancel := context.WithDeadline(t.ctx, r.Deadline)
		t.watches[r] = cancel
		go func() {
			seq, err := r.Wait(ctx)
			if errors.Is(err, ctx.Err()) {
				err = nil
			}
			t.Cancel(r)
			t.config.OnReply(r, engine.Reply{Standing: backend.Standing{Seq: seq}, Err: err})
		}()
	}
}

// Cancel hastens the reply to a watch.
func (t *Transport) Cancel(r *engine.Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if cancel, ok := t.watches[r]; ok {
		cancel()
		delete(t.watches, r)
	}
}
