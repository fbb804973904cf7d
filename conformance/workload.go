package conformance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/testing/relay"
)

// A workload is workers that take locks in all modes while things go wrong.
type workload struct {
	*trial
	seed     uint64
	clients  []*client
	teams    [][]*history // each has a mutex, a read-write lock and a semaphore
	quota    int64        // of grants after each fault
	grants   atomic.Int64
	handOffs atomic.Int64 // the grants that a client made by itself
	losses   atomic.Int64
}

const (
	workersPerClient = 3  // in each team
	signsOfLife      = 50 // the grants that must come soon after a fault
	faultsPerRound   = 3  // each round is checked alone, since the checker's memory grows fast
)

// The kinds of lock, by their place in a team.
const (
	_ = iota // a mutex
	readWrite
	semaphore
)

func randomWorkload(t *trial) {
	w := &workload{trial: t, seed: rand.Uint64(), quota: signsOfLife}
	if seed, err := strconv.ParseUint(os.Getenv("ANYLOCK_SEED"), 10, 64); err == nil {
		w.seed = seed
	}
	defer func() {
		if t.failed() {
			t.errorf("to repeat the schedule, set ANYLOCK_SEED=%d", w.seed)
		}
	}()
	teams, wantFaults := 1, 2*faultsPerRound
	if soaking() {
		teams, wantFaults, w.quota = 8, 100, 1000
	}
	for i := range teams {
		w.teams = append(w.teams, []*history{{name: fmt.Sprint("mutex", i)}, {name: fmt.Sprint("rw", i)}, {name: fmt.Sprint("permits", i)}})
	}
	for range 4 {
		w.clients = append(w.clients, t.openFragile(anylock.WithDefaultTTL(shortTTL), anylock.WithTimeout(quick)))
	}

	faults := 0
	for round := uint64(0); faults < wantFaults; round++ {
		w.round(round)
		faults += faultsPerRound
		for _, h := range slices.Concat(w.teams...) {
			t.ok(h.verify(fmt.Sprint(t.store.Name, " ", w.seed)))
		}
	}
	t.figure("grants", float64(w.grants.Load()))
	t.figure("hand_offs", float64(w.handOffs.Load()))
	t.figure("faults", float64(faults))
	t.figure("leases_lost", float64(w.losses.Load()))
	t.clean(t.open())
}

func (w *workload) round(round uint64) {
	running, stop := context.WithCancel(w.ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	for i := range len(w.teams) * workersPerClient * len(w.clients) {
		random := rand.New(rand.NewPCG(w.seed, round<<8|uint64(i+1)))
		workers.Go(func() {
			for running.Err() == nil {
				w.work(running, i, random)
			}
		})
	}
	random := rand.New(rand.NewPCG(w.seed, round<<8))
	for range faultsPerRound {
		w.watchdog.Reset(hang)
		w.inject(random)
		for enough := w.grants.Load() + w.quota; w.grants.Load() < enough; {
			soon := w.grants.Load() + signsOfLife
			w.eventually(recovery, func() error {
				if w.grants.Load() < soon {
					return errors.New("no locks are granted, though the fault has ended")
				}
				return nil
			})
		}
		w.sleep(300 * time.Millisecond)
	}
}

// inject makes one thing go wrong for a while. A quarter of them outlast the TTL.
func (w *workload) inject(random *rand.Rand) {
	length := time.Duration(random.Int64N(int64(shortTTL / 4)))
	if random.IntN(4) == 0 {
		length += shortTTL
	}
	servers := slices.DeleteFunc(slices.Clone(w.store.Faults), func(f Fault) bool { return f.Forgets || f.Prepare != nil })
	if len(servers) > 0 && random.IntN(4) == 0 {
		f := servers[random.IntN(len(servers))]
		defer w.prepare(f)()
		w.strike(f)
		w.sleep(length)
		return
	}
	c := w.clients[random.IntN(len(w.clients))]
	defer c.heal()
	var fault string
	switch kind := random.IntN(5); {
	case kind == 0 || len(c.relays) == 0:
		fault = "is cut off"
		c.cut()
	case kind == 1:
		fault = "loses replies"
		c.eachRelay((*relay.Relay).DropReplies)
	case kind == 2:
		fault = "is refused"
		c.eachRelay((*relay.Relay).Refuse)
	case kind == 3:
		fault = "is slow"
		c.eachRelay(func(r *relay.Relay) { r.Delay(length / 16) })
	default:
		fault = "is cut off from one server"
		c.relays[random.IntN(len(c.relays))].Silence()
	}
	w.faults.note("%s %s for %v", c.name, fault, length.Round(time.Millisecond))
	w.sleep(length)
}

func (w *workload) work(running context.Context, worker int, random *rand.Rand) {
	team, kind := w.teams[worker/len(w.clients)/workersPerClient], random.IntN(3)
	c, h := w.clients[worker%len(w.clients)], team[kind]
	limit, opts := 1, []anylock.Option(nil)
	switch {
	case kind == readWrite && random.IntN(3) > 0:
		limit, opts = backend.Unlimited, append(opts, anylock.Shared())
	case kind == semaphore:
		limit, opts = 2, append(opts, anylock.Permits(2))
	case random.IntN(4) == 0:
		opts = append(opts, anylock.Fair())
	}
	wait := []time.Duration{0, 5 * time.Millisecond, 500 * time.Millisecond, 2 * shortTTL}[random.IntN(4)]
	ctx, cancel := context.WithCancel(running)
	defer cancel()
	if wait > 0 && random.IntN(2) == 0 {
		defer time.AfterFunc(wait, cancel).Stop()
	} else {
		opts = append(opts, anylock.WithWait(wait))
	}
	work := time.Duration(random.Int64N(int64(time.Millisecond)))

	asked := now()
	lease, err := c.Lock(ctx, h.name, opts...)
	got := now()
	if took := time.Duration(got - asked); took > wait+quick+slack {
		w.errorf("an acquire that may wait for %v took %v", wait, took)
	}
	if err != nil {
		if !errors.Is(err, anylock.ErrLocked) && !errors.Is(err, anylock.ErrUnavailable) && !errors.Is(err, context.Canceled) {
			w.errorf("%v", err)
		}
		pace.Sleep(running, time.Millisecond, nil)
		return
	}
	if w.grants.Add(1); lease.Token()%256 != 0 {
		w.handOffs.Add(1)
	}
	valid := w.use(worker, h, lease, limit == 1, work)

	unlocking := now()
	if err := c.Unlock(ctx, lease); errors.Is(err, anylock.ErrLost) {
		w.losses.Add(1)
	} else if err != nil && !errors.Is(err, anylock.ErrUnavailable) {
		w.errorf("%v", err)
	}
	if took := time.Duration(now() - unlocking); took > quick+slack {
		w.errorf("Unlock took %v", took)
	}
	if valid > 0 { // the lease was valid from got until then
		h.add(worker, step{kind: acquired, by: c.name, limit: limit, value: lease.Token()}, got-1, got)
		h.add(worker, step{kind: released}, valid, valid+1)
	}
}

// use works under a lease, and returns the last moment at which that was valid. A
// holder that is cut off goes on until it is told, as the next is about to come in.
func (w *workload) use(worker int, h *history, lease *anylock.Lease, exclusive bool, work time.Duration) (valid int64) {
	holds := func() bool {
		at := now() + 1
		if lease.Err() != nil {
			return false
		}
		valid = at
		return true
	}
	holds()
	from := now()
	var value int64
	if exclusive {
		value, exclusive = h.access(lease.Token(), 0)
	}
	time.Sleep(work)
	for c := w.clients[worker%len(w.clients)]; holds() && c.isCut.Load(); {
		time.Sleep(5 * time.Millisecond)
	}
	if exclusive {
		if _, ok := h.access(lease.Token(), value+1); ok {
			h.add(worker, step{kind: incremented, by: w.clients[worker%len(w.clients)].name, value: value + 1}, from, now())
		}
	}
	return valid
}
