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
	"github.com/anylock/anylock/internal/move"
)

const simBase = 1 << 30

// TestSimulatedMove is TestSimulation for a fleet that changes stores, with the real code of package move.
// That has goroutines, so a grant costs several times as much.
func TestSimulatedMove(t *testing.T) { runSeeds(t, *grantsFlag/10, tallies, moveSimulator(t)) }

func moveSimulator(t *testing.T) simulator {
	return func(seed uint64, logf func(string, ...any)) (s *sim, err error) {
		synctest.Test(t, func(*testing.T) {
			m := &simMove{over: make(chan struct{}), recorded: map[string]int64{}}
			defer close(m.over)
			s, err = simulate(seed, m, logf)
		})
		return s, err
	}
}

// A simMove replaces a run's clients, first with "during" ones and then with "after" ones.
//
// Their drivers run on goroutines, which touch the simulator only by posting actions. After each event
// it waits until they are all blocked, and carries out the actions in a fixed order.
type simMove struct {
	*sim
	stores   [2]*simSide      // the old one and the new
	recorded map[string]int64 // by name, the token of the last holder whose result was acknowledged
	calls    int
	over     chan struct{}

	mu     sync.Mutex
	posted []action
}

type action struct {
	call, side int
	do         func()
}

func (m *simMove) join(s *sim) {
	m.sim, s.move, s.closes = s, m, false
	newStore := &simStore{sim: s, forced: s.store.forced}
	m.stores = [2]*simSide{newSimSide(s.store), newSimSide(newStore)}
	s.repeat(s.force, time.Second, newStore.forceOne)
}

type callKey struct{}

func (m *simMove) post(ctx context.Context, side int, do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.posted = append(m.posted, action{ctx.Value(callKey{}).(int), side, do})
}

func (m *simMove) settle() {
	synctest.Wait()
	m.mu.Lock()
	posted := m.posted
	m.posted = nil
	m.mu.Unlock()
	slices.SortStableFunc(posted, func(a, b action) int { return cmp.Or(a.call-b.call, a.side-b.side) })
	for _, a := range posted {
		a.do()
	}
}

// rollOut gives a new client its URL and its end. It returns nil for an old-only client.
func (m *simMove) rollOut(c *simClient) *simMover {
	oldOnly := m.elapsed < runLength/4 && m.chance(0.5)
	if end := m.upTo(runLength / 3); m.elapsed+end < runLength {
		c.stepAfter(end, "end", c.end)
	}
	if oldOnly {
		return nil
	}
	u := &simMover{simMove: m, client: c, watches: map[*Request]context.CancelFunc{}, cut: pick(m.sim, 0, 1, 2)}
	u.after = m.elapsed > runLength/3 && m.chance(0.5) && !slices.ContainsFunc(m.clients, func(c *simClient) bool { return c.mover == nil && !c.dead })
	config := move.Config{Settings: backend.Settings{TTL: time.Second, Timeout: simTimeout}, Base: simBase, Clock: u}
	if u.after {
		u.conn = move.After(simConn{simMover: u, side: 1}, config)
	} else {
		u.conn = move.During(simConn{simMover: u, side: 0}, simConn{simMover: u, side: 1}, config)
	}
	return u
}

// A simMover is the driver of one client that knows of the move.
type simMover struct {
	*simMove
	client  *simClient
	conn    backend.Conn
	after   bool
	cut     int // the store that the client's outages cut it off from, or 2 for both
	watches map[*Request]context.CancelFunc
}

func (u *simMover) Now() time.Time {
	u.mu.Lock() // The race detector does not see that synctest.Wait follows a goroutine's end.
	defer u.mu.Unlock()
	return u.client.clock()
}

func (u *simMover) Pause(ctx context.Context) { u.sleep(ctx, 20*time.Millisecond) }

func (u *simMover) sleep(ctx context.Context, longest time.Duration) {
	woken := make(chan struct{})
	u.post(ctx, 0, func() { u.client.stepAfter(u.upTo(longest), "wake", func(time.Time) { close(woken) }) })
	select {
	case <-woken:
	case <-ctx.Done():
	case <-u.over:
	}
}

// start calls the driver, and then what that returns, in the simulator.
func (u *simMover) start(limit time.Duration, call func(context.Context) (then func())) context.CancelFunc {
	u.calls++
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), callKey{}, u.calls))
	u.client.stepAfter(limit, "deadline", func(time.Time) { cancel() })
	go func() { u.post(ctx, 2, call(ctx)) }()
	return cancel
}

func (u *simMover) classify(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", u.conn.Classify(err), err)
}

func (u *simMover) send(r *Request) {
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

func (u *simMover) cancelWatch(r *Request) {
	if cancel := u.watches[r]; cancel != nil {
		cancel()
	}
}

func (u *simMover) sides() []*simSide { return u.stores[count(u.after):] }

func (u *simMover) isGranted(cl *claim) bool {
	return !slices.ContainsFunc(u.sides(), func(s *simSide) bool { return s.standing(cl).State != backend.Granted })
}

func (u *simMover) hasRemoved(cl *claim) bool {
	return !slices.ContainsFunc(u.sides(), func(s *simSide) bool { return s.standing(cl).State != backend.Absent && !s.late[cl.ID] })
}

// onGrant sometimes looks for the name's result, which must be the last that was acknowledged or a later one.
func (u *simMover) onGrant(holder *simCaller) {
	switch {
	case u.after:
		u.tally[grantsAfter]++
	case holder.lease.Token()>>TurnBits > simBase:
		u.tally[grantsSwitched]++
	default:
		u.tally[grantsDuring]++
	}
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
func (u *simMover) record(holder *simCaller, cl backend.Claim) {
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
