package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

// A simFleet gives a run's clients drivers that are real code.
type simFleet interface {
	join(*sim)
	// rollOut returns nil for a client that is to use the simulator's own store.
	rollOut(*simClient) *simDriver
	settle()
	end()
}

func fleetSimulator(t *testing.T, newFleet func(*simTasks) simFleet) simulator {
	return func(seed uint64, logf func(string, ...any)) (s *sim, err error) {
		synctest.Test(t, func(*testing.T) {
			fleet := newFleet(&simTasks{over: make(chan struct{}), recorded: map[string]int64{}})
			defer fleet.end()
			s, err = simulate(seed, fleet, logf)
		})
		return s, err
	}
}

// simTasks are the goroutines on which drivers run, which touch the simulator only by posting actions. After
// each event it waits until they are all blocked, and carries out the actions in a fixed order.
type simTasks struct {
	*sim
	recorded map[string]int64 // by name, the token of the last holder whose result was acknowledged
	calls    int
	over     chan struct{}

	mu     sync.Mutex
	posted []action
}

type action struct {
	call int // 0 for a driver's own goroutine
	tag  string
	do   func()
}

type callKey struct{}

func (m *simTasks) post(ctx context.Context, tag string, do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	call, _ := ctx.Value(callKey{}).(int)
	m.posted = append(m.posted, action{call, tag, do})
}

func (m *simTasks) settle() {
	for {
		synctest.Wait()
		m.mu.Lock()
		posted := m.posted
		m.posted = nil
		m.mu.Unlock()
		if len(posted) == 0 {
			return
		}
		slices.SortStableFunc(posted, func(a, b action) int { return cmp.Or(a.call-b.call, cmp.Compare(a.tag, b.tag)) })
		for _, a := range posted {
			a.do()
		}
	}
}

func (m *simTasks) end() { close(m.over) }

// A simDriver is one client's.
type simDriver struct {
	*simTasks
	witness
	client  *simClient
	conn    backend.Conn
	apart   bool // it does not use the simulator's own store
	watches map[*Request]context.CancelFunc
}

// A witness looks into a driver's stores.
type witness interface {
	isGranted(*claim) bool
	hasRemoved(*claim) bool
	countGrant(*simCaller)
}

func (m *simTasks) newDriver(c *simClient, w witness) *simDriver {
	return &simDriver{simTasks: m, witness: w, client: c, watches: map[*Request]context.CancelFunc{}}
}

func (u *simDriver) Now() time.Time {
	u.mu.Lock() // The race detector does not see that synctest.Wait follows a goroutine's end.
	defer u.mu.Unlock()
	return u.client.clock()
}

// sleepFor asks for its length in the simulator.
func (u *simDriver) sleepFor(ctx context.Context, tag string, length func() time.Duration, wake <-chan struct{}) {
	woken := make(chan struct{})
	u.post(ctx, tag, func() { u.client.stepAfter(length(), "wake", func(time.Time) { close(woken) }) })
	select {
	case <-woken:
	case <-wake:
	case <-ctx.Done():
	case <-u.over:
	}
}

// start calls the driver, and then what that returns, in the simulator.
func (u *simDriver) start(limit time.Duration, call func(context.Context) (then func())) context.CancelFunc {
	u.calls++
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), callKey{}, u.calls))
	u.client.stepAfter(limit, "deadline", func(time.Time) { cancel() })
	go func() { u.post(ctx, "reply", call(ctx)) }()
	synctest.Wait() // so that calls reach the driver in their order
	return cancel
}

func (u *simDriver) classify(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", u.conn.Classify(err), err)
}

func (u *simDriver) send(r *Request) {
	cancel := u.start(simTimeout, func(ctx context.Context) func() {
		var reply Reply
		switch r.Kind {
		case Acquire:
			reply.Standing, reply.Err = batch.One(ctx, u.conn.Acquire, r.Claim)
		case Check:
			reply.Standing, reply.Err = batch.One(ctx, u.conn.Check, r.Claim)
		case Renew:
			reply.Renewal, reply.Err = batch.One(ctx, u.conn.Renew, r.Claim)
		case Release:
			reply.Found, reply.Err = batch.One(ctx, u.conn.Release, r.Claim)
		case Watch:
			reply.Standing.Seq, reply.Err = r.Wait(ctx)
		}
		return func() {
			delete(u.watches, r)
			reply.Err = u.classify(reply.Err)
			u.client.deliver(0, r, reply)
		}
	})
	if r.Kind == Watch {
		u.watches[r] = cancel
	}
}

func (u *simDriver) cancelWatch(r *Request) {
	if cancel := u.watches[r]; cancel != nil {
		cancel()
	}
}

// onGrant sometimes looks for the name's result, which must be the last that was acknowledged or a later one.
func (u *simDriver) onGrant(holder *simCaller) {
	u.countGrant(holder)
	name, least := holder.call.Key, u.recorded[holder.call.Key]
	if least == 0 || !u.chance(0.1) {
		return
	}
	u.start(simTimeout, func(ctx context.Context) func() {
		result, _, err := u.conn.Recall(ctx, name)
		return func() {
			token, _ := strconv.ParseInt(string(result), 10, 64)
			u.tally[recalls] += int64(count(err == nil))
			require(err != nil || token >= least || u.force, "results: one that was acknowledged is not recalled")
		}
	})
}

// record stores a holder's token as its result, as Once does.
func (u *simDriver) record(holder *simCaller, cl backend.Claim) {
	token := holder.lease.Token()
	memo := backend.Memo{Claim: cl, Result: strconv.AppendInt(nil, token, 10), Keep: time.Hour}
	u.start(simTimeout, func(ctx context.Context) func() {
		r, err := batch.One(ctx, u.conn.(backend.Recorder).RememberAll, memo)
		if err != nil {
			r.Held, err = u.conn.Remember(ctx, cl, memo.Result, memo.Keep)
		}
		return func() {
			outcome := Unchanged
			if r.Released {
				outcome = Released
			}
			if r.Held && err == nil {
				u.recorded[cl.Name] = max(u.recorded[cl.Name], token)
			}
			holder.stepAfter(0, "end record", func(now time.Time) { holder.endWrite(now, outcome, Reply{Found: r.Held, Err: err}) })
			holder.stepAfter(u.upTo(u.work), "unlock", holder.unlock)
		}
	})
}
