package lane

import (
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const latency = 40 * time.Millisecond

type request struct {
	Ticket
	name string
}

// A store records what a lane does with its requests.
type store struct {
	*Lane[*request]
	mu             sync.Mutex
	batches        [][]string
	dropped        []string
	inFlight, peak int
}

// newStore returns a store whose batches take as long as serve does.
func newStore(t *testing.T, config Config[*request], serve func() Outcome) *store {
	s := &store{}
	config.Send = func(batch []*request) Outcome {
		s.begin(batch)
		defer s.end()
		return serve()
	}
	config.Drop = func(r *request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.dropped = append(s.dropped, r.name)
	}
	s.Lane = New(t.Context(), config)
	return s
}

func (s *store) begin(batch []*request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []string
	for _, r := range batch {
		names = append(names, r.name)
	}
	s.batches = append(s.batches, names)
	s.inFlight++
	s.peak = max(s.peak, s.inFlight)
}

func (s *store) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFlight--
}

// after lets time pass, and then returns what the store has seen.
func (s *store) after(d time.Duration) (batches [][]string, dropped []string, peak int) {
	time.Sleep(d)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.batches), slices.Clone(s.dropped), s.peak
}

func (s *store) addNamed(names ...string) {
	var requests []*request
	for _, name := range names {
		requests = append(requests, &request{name: name})
	}
	s.Add(requests...)
	synctest.Wait()
}

func slowLink() Outcome {
	time.Sleep(latency)
	return Served
}

func silence(t *testing.T) func() Outcome {
	return func() Outcome {
		<-t.Context().Done()
		return Failed
	}
}

func wantBatches(t *testing.T, got [][]string, want ...[]string) {
	t.Helper()
	if !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("the batches are %q, want %q", got, want)
	}
}

var (
	narrow = Config[*request]{Size: 4, MinWindow: 1, MaxWindow: 1}
	wide   = Config[*request]{Size: 4, MinWindow: 1, MaxWindow: 8}
)

func TestALoneRequestLeavesAtOnceAndLaterOnesTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, narrow, slowLink)
		for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
			s.addNamed(name)
		}
		batches, _, _ := s.after(0)
		wantBatches(t, batches, []string{"a"})
		batches, _, _ = s.after(time.Second)
		wantBatches(t, batches, []string{"a"}, []string{"b", "c", "d", "e"}, []string{"f"})
	})
}

func TestRequestsLeaveByUrgencyAndWithdrawnOnesNotAtAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, now := newStore(t, narrow, slowLink), time.Now()
		withdrawn := &request{name: "withdrawn"}
		s.addNamed("first")
		s.Add(&request{Ticket{Background: true}, "background"}, &request{Ticket{Due: now.Add(1)}, "later"},
			withdrawn, &request{Ticket{Due: now}, "sooner"})
		if !withdrawn.Withdraw() {
			t.Error("a request that is queued cannot be withdrawn")
		}
		batches, _, _ := s.after(time.Second)
		wantBatches(t, batches, []string{"first"}, []string{"sooner", "later", "background"})
	})
}

func TestEqualKeysGoInSeparateBatchesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := narrow
		config.Key = func(r *request) string { return r.name[:1] }
		s := newStore(t, config, slowLink)
		requests := []*request{{name: "a1"}, {name: "a2"}, {name: "a3"}, {name: "b1"}, {name: "a4"}}
		s.Add(requests...)
		synctest.Wait()
		requests[1].Withdraw()
		batches, _, _ := s.after(time.Second)
		wantBatches(t, batches, []string{"a1", "b1"}, []string{"a3"}, []string{"a4"})
	})
}

func TestARequestThatWouldBeLateIsDroppedUnsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, now := newStore(t, narrow, slowLink), time.Now()
		s.addNamed("first")
		s.Add(&request{Ticket{Deadline: now.Add(latency * 3 / 2)}, "late"}, &request{Ticket{Deadline: now.Add(3 * latency)}, "timely"})
		batches, dropped, _ := s.after(time.Second)
		if wantBatches(t, batches, []string{"first"}, []string{"timely"}); !slices.Equal(dropped, []string{"late"}) {
			t.Errorf("dropped %q", dropped)
		}
	})
}

func TestARequestThatWaitedOnlyForACPUIsSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, narrow, slowLink)
		s.addNamed("first")
		s.after(time.Second)
		s.mu.Lock()
		s.called = true // but that goroutine starts late
		s.mu.Unlock()
		s.Add(&request{Ticket{Deadline: time.Now().Add(latency)}, "lone"})
		time.AfterFunc(latency/2, s.work)
		batches, _, _ := s.after(time.Second)
		wantBatches(t, batches, []string{"first"}, []string{"lone"})
	})
}

// peakUnderBacklog returns the most batches that are in flight while a long queue drains.
func peakUnderBacklog(t *testing.T, config Config[*request], serve func() Outcome) int {
	s := newStore(t, config, serve)
	for i := range 2000 {
		s.Add(&request{name: strconv.Itoa(i)})
	}
	_, _, peak := s.after(time.Minute)
	return peak
}

func TestTheWindowFillsALongLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if peak := peakUnderBacklog(t, wide, slowLink); peak != wide.MaxWindow {
			t.Errorf("%d batches were in flight, want %d", peak, wide.MaxWindow)
		}
	})
}

func TestTheWindowStaysNarrowOnAStoreThatIsTheBottleneck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core := make(chan struct{}, 1)
		peak := peakUnderBacklog(t, wide, func() Outcome {
			core <- struct{}{}
			defer func() { <-core }()
			return slowLink()
		})
		if peak > 3 {
			t.Errorf("%d batches were in flight to a store that serves one at a time", peak)
		}
	})
}

func TestHungBatchesAreOvertakenButBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if peak, want := peakUnderBacklog(t, wide, silence(t)), wide.MaxWindow+maxOvertaken; peak != want {
			t.Errorf("%d batches were in flight to a silent store, want %d", peak, want)
		}
	})
}

func TestAStrictLaneOvertakesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := narrow
		config.Strict = true
		if peak := peakUnderBacklog(t, config, silence(t)); peak != 1 {
			t.Errorf("%d batches were in flight", peak)
		}
	})
}

func TestAStoreThatRefusesAtOnceIsNotFlooded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, wide, func() Outcome { return Failed })
		for range 1000 {
			s.addNamed("retry")
			time.Sleep(time.Millisecond)
		}
		if batches, _, _ := s.after(0); len(batches) > int(time.Second/rest)+1 {
			t.Errorf("%d batches were sent in a second", len(batches))
		}
	})
}

func TestACallerMayBoardOnlyAnIdleLane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, narrow, slowLink)
		flight, boarded := s.Board(&request{})
		if _, second := s.Board(&request{}); !boarded || second {
			t.Fatalf("boarded: %t, then %t", boarded, second)
		}
		s.addNamed("behind")
		batches, _, _ := s.after(0)
		wantBatches(t, batches)
		s.Land(flight, Served)
		batches, _, _ = s.after(0)
		wantBatches(t, batches, []string{"behind"})
		time.Sleep(latency)
	})
}

func TestWithdrawnBackgroundRequestsDoNotPileUp(t *testing.T) {
	var q queue[*request]
	for range 100 * compactFrom {
		r := &request{Ticket: Ticket{Background: true}}
		q.add(r, time.Time{})
		r.Withdraw()
	}
	if len(q.entries) > 2*compactFrom {
		t.Errorf("the queue has %d entries", len(q.entries))
	}
}

func TestWithASurplusOnlyRequestsWithTimeToSpareAreSent(t *testing.T) {
	f, queued := flow{latency: 40 * time.Millisecond}, time.Now()
	now, deadline := queued.Add(400*time.Millisecond), queued.Add(500*time.Millisecond)
	if f.tooLate(now, queued, deadline, false) || !f.tooLate(now, queued, deadline, true) {
		t.Error("a request with 100 ms left is to be dropped only if others can take its place")
	}
	if f.tooLate(queued.Add(20*time.Millisecond), queued, queued.Add(100*time.Millisecond), true) {
		t.Error("a request with a short deadline has no chance")
	}
}
