//go:build unix

package integration

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/rpc"
	"slices"
	"sync"
	"testing"

	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/internal/testing/worker"
)

// A Ledger is a fleet's fenced counter, and its history.
type Ledger struct {
	address string

	mu                    sync.Mutex
	fence, counter, added int64
	holds                 []worker.Hold
	outcomes              map[string][]worker.Outcome // by key
	keys                  int
	writes, returns       map[string]int // by worker
}

func startLedger(t *testing.T) *Ledger {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	storetest.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	l := &Ledger{address: listener.Addr().String(), outcomes: map[string][]worker.Outcome{}, writes: map[string]int{}, returns: map[string]int{}}
	server := rpc.NewServer()
	storetest.Must(t, server.Register(l))
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go server.ServeConn(conn)
		}
	}()
	return l
}

func (l *Ledger) Access(a worker.Access, count *int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.Token < l.fence {
		return errors.New("stale")
	}
	if l.fence = a.Token; a.Write != 0 {
		l.counter, l.added = a.Write, l.added+1
	}
	*count = l.counter
	return nil
}

func (l *Ledger) Held(h worker.Hold, _ *bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holds = append(l.holds, h); !h.Shared {
		l.writes[h.Worker]++
	}
	return nil
}

// Key gives a new key, one of the last few, which is likely to be running, or any earlier one.
func (l *Ledger) Key(_ int, key *string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keys == 0 || rand.N(3) == 0 {
		l.keys++
	}
	*key = fmt.Sprint("order/", l.keys-rand.N([]int{1, l.keys}[rand.N(2)]))
	return nil
}

func (l *Ledger) Returned(o worker.Outcome, _ *bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outcomes[o.Key] = append(l.outcomes[o.Key], o)
	l.returns[o.Worker]++
	return nil
}

func (l *Ledger) progress(name string) (writes, returns int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.writes[name], l.returns[name]
}

func (l *Ledger) check(t *testing.T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counter != l.added {
		t.Errorf("the counter is %d after %d increments", l.counter, l.added)
	}
	slices.SortFunc(l.holds, func(a, b worker.Hold) int { return cmp.Compare(a.From, b.From) })
	var lastWriter, lastToEnd, highest worker.Hold
	for _, h := range l.holds {
		switch {
		case h.From < lastWriter.To:
			t.Fatalf("two holders: %+v and %+v", lastWriter, h)
		case !h.Shared && h.From < lastToEnd.To:
			t.Fatalf("two holders: %+v and %+v", lastToEnd, h)
		case !h.Shared && h.Token <= highest.Token:
			t.Fatalf("a token fell: %+v came after %+v", h, highest)
		case !h.Shared:
			lastWriter = h
		}
		if h.To > lastToEnd.To {
			lastToEnd = h
		}
		if h.Token > highest.Token {
			highest = h
		}
	}
	// A run whose worker was killed or told ErrUnrecorded may be repeated, and is not in the history.
	for _, outcomes := range l.outcomes {
		for _, o := range outcomes[1:] {
			if o.Result != outcomes[0].Result {
				t.Fatalf("a key ran twice: %+v and %+v", outcomes[0], o)
			}
		}
	}
	t.Logf("%d holds, %d increments, %d keys", len(l.holds), l.added, len(l.outcomes))
}
