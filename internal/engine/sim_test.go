package engine

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	seedFlag   = flag.Uint64("seed", 0, "replay this one run of the simulator, and print its steps")
	firstFlag  = flag.Uint64("first", 1, "the seed of the simulator's first run")
	grantsFlag = flag.Int64("grants", 40_000, "how many grants the simulator runs to")
)

// TestSimulation runs one seed after another, on all cores, until there have been enough grants.
func TestSimulation(t *testing.T) {
	runSeeds(t, *grantsFlag, func(seed uint64, logf func(string, ...any)) (*sim, error) { return simulate(seed, nil, logf) })
}

// A simulator makes the run of a seed, and traces it if logf is not nil.
type simulator func(seed uint64, logf func(string, ...any)) (*sim, error)

// runSeeds also fails if the runs never met one of the things that all runs count, or one of more.
func runSeeds(t *testing.T, enough int64, simulate simulator, more ...int) {
	if *seedFlag != 0 {
		if _, err := simulate(*seedFlag, t.Logf); err != nil {
			t.Fatal(err)
		}
		return
	}
	var mu sync.Mutex
	var total tally
	var runs atomic.Uint64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for goOn := true; goOn && !t.Failed(); {
				seed := *firstFlag + runs.Add(1) - 1
				s, err := simulate(seed, nil)
				if err != nil {
					t.Errorf("%v\nTo replay it: go test ./internal/engine -run %s -seed %d", err, t.Name(), seed)
				}
				mu.Lock()
				for i, n := range s.tally {
					total[i] += n
				}
				goOn = total[grants] < enough
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	for i, n := range total {
		if i > steps && !slices.Contains(more, i) {
			continue
		}
		t.Logf("%d %s", n, tallyNames[i])
		if n == 0 && !t.Failed() {
			t.Errorf("%d runs had no %s, so they prove little", runs.Load(), tallyNames[i])
		}
	}
	t.Logf("%d runs", runs.Load())
}

func TestOneSeedReplaysOneRun(t *testing.T) {
	requireReplay(t, func(seed uint64, logf func(string, ...any)) (*sim, error) { return simulate(seed, nil, logf) })
	requireReplay(t, moveSimulator(t))
	requireReplay(t, kitSimulator(t))
}

func requireReplay(t *testing.T, simulate simulator) {
	trace := func(seed uint64) (lines []string) {
		simulate(seed, func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) })
		return lines
	}
	for seed := uint64(1); seed <= 3; seed++ {
		if first := trace(seed); !slices.Equal(first, trace(seed)) || slices.Equal(first, trace(seed+100)) {
			t.Errorf("the run of seed %d does not depend on the seed alone", seed)
		}
	}
}

// What the simulator counts.
const (
	grants = iota
	handOffs
	reentries
	parkings
	surrenders
	fallbacks
	losses
	overloads
	forcedReleases
	pauses
	closes
	steps
	grantsDuring // and the rest are counted only with real drivers
	grantsSwitched
	grantsAfter
	recalls
	grantsByStoreClock
	grantsByOwnClocks
	conflicts
	deletions
	tallies
)

type tally [tallies]int64

var tallyNames = [tallies]string{
	"grants", "hand-offs", "re-entries", "steps with a parked claim", "surrenders", "fallbacks", "lost leases",
	"overloaded calls", "forced releases", "pauses", "closes", "steps",
	`"during" grants with old tokens`, `"during" grants with new tokens`, `"after" grants`, "results recalled",
	"grants with a store's clock", "grants without one", "conflicts", "deleted records",
}

const (
	simTimeout = 300 * time.Millisecond
	// A run has faults and new calls for runLength. All must then come to rest within restLength.
	runLength, restLength = 10 * time.Second, 2 * time.Hour
)

var epoch = time.Unix(1e9, 0)

// A sim is one run: some clients, their links and one store, on a clock of its own.
type sim struct {
	*rand.Rand
	scenario
	logf    func(string, ...any) // nil unless the run is traced
	elapsed time.Duration
	agenda  []event // latest first
	store   *simStore
	fleet   simFleet // nil unless the clients have real drivers
	clients []*simClient
	holders []*simCaller // with a lease that is not unlocked, on any client
	tokens  map[string]int64
	claims  int // made so far
	tally   tally
}

// A scenario is what a seed makes of a run. Each run has only some kinds of trouble, so that
// none is always hidden behind another. The fractions are of requests.
type scenario struct {
	names                     []string
	latency, work             time.Duration
	plain                     float64 // of calls, that have no options
	sessions, polling, extend bool    // what kind of store it is; extend says that a Check renews
	ordered                   bool    // the store gives each waiting claim its Order
	lost, reset, late, denied float64
	outages, backlogs, pauses bool
	lateTimers, force, closes bool
	oneLoss                   bool // each client loses one request, which must start no fallback
}

func (s *sim) chance(p float64) bool { return p > 0 && s.Float64() < p }

func (s *sim) upTo(d time.Duration) time.Duration { return time.Duration(s.Int64N(int64(d) + 1)) }

func pick[T any](s *sim, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *sim) newScenario() scenario {
	sometimes := func() float64 { return pick(s, 0, 0, 0.002, 0.05) }
	sc := scenario{
		names:   []string{"a", "b", "c"}[:1+s.IntN(3)],
		latency: pick(s, 0, time.Millisecond, 5*time.Millisecond, 40*time.Millisecond),
		work:    pick(s, time.Millisecond, 5*time.Millisecond, 100*time.Millisecond),
		plain:   pick(s, 0, 0.5, 0.9),

		sessions: s.chance(0.3), polling: s.chance(0.3), extend: s.chance(0.3), ordered: s.chance(0.7),
		lost: sometimes(), reset: sometimes(), late: sometimes(), denied: sometimes() / 10,
		outages: s.chance(0.4), backlogs: s.chance(0.4), pauses: s.chance(0.4),
		lateTimers: s.chance(0.4), force: s.chance(0.3), closes: s.chance(0.3),
	}
	if s.chance(0.15) {
		sc.oneLoss, sc.lost, sc.reset, sc.late, sc.outages, sc.pauses = true, 0, 0, 0, false, false
		sc.latency, sc.plain = pick(s, sc.latency, simTimeout/3), 0
	}
	return sc
}

// storeCanFail says whether a client may have reason to think that the store does not answer.
func (s *scenario) storeCanFail() bool { return s.lost+s.reset+s.late > 0 || s.outages || s.pauses }

type event struct {
	at time.Duration
	do func()
}

// after puts an event on the agenda, behind others of the same time.
func (s *sim) after(d time.Duration, do func()) {
	at := s.elapsed + max(d, 0)
	i := len(s.agenda)
	for i > 0 && s.agenda[i-1].at <= at {
		i--
	}
	s.agenda = slices.Insert(s.agenda, i, event{at, do})
}

func (s *sim) now() time.Time { return epoch.Add(s.elapsed) }

func (s *sim) active() bool { return s.elapsed < runLength }

// repeat does something now and then, if enabled, until the run's faults end.
func (s *sim) repeat(enabled bool, every time.Duration, do func()) {
	if enabled {
		s.after(s.upTo(2*every), func() {
			if s.active() {
				do()
				s.repeat(true, every, do)
			}
		})
	}
}

func simulate(seed uint64, fleet simFleet, logf func(string, ...any)) (s *sim, err error) {
	s = &sim{Rand: rand.New(rand.NewPCG(seed, 0)), logf: logf, tokens: map[string]int64{}}
	defer func() {
		switch p := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("at %v of %+v:\n%s", s.elapsed, s.scenario, p)
		default:
			err = fmt.Errorf("at %v: %v\n%s", s.elapsed, p, debug.Stack())
		}
	}()
	s.scenario = s.newScenario()
	s.store = newSimStore(s)
	if s.fleet = fleet; fleet != nil {
		fleet.join(s)
	}
	for range 2 + s.IntN(2) {
		s.startClient()
	}
	s.repeat(s.force, time.Second, s.store.forceOne)
	for len(s.agenda) > 0 {
		next := s.agenda[len(s.agenda)-1]
		s.agenda, s.elapsed = s.agenda[:len(s.agenda)-1], next.at
		require(s.elapsed < runLength+restLength, "hang: the clients do not come to rest")
		if next.do(); fleet != nil {
			fleet.settle()
		}
	}
	for _, c := range s.clients {
		e := c.engine
		require(c.dead || e.calls.empty(), "hang: a call has not ended")
		require(c.dead || e.claims.empty() && len(e.locks) == 0 && len(e.timers) == 0, "leak: a client keeps something")
	}
	return s, nil
}
