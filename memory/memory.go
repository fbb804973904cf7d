// Package memory keeps locks in the process, for tests and for programs that run
// as one instance. It works under testing/synctest.
//
// The URL mem:// is private to its client, and mem://name is shared by the
// clients of one process.
package memory

import (
	"errors"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/queue"
)

func init() {
	dsn.Register("mem", backend.Driver{Open: func(u backend.URL) (backend.Backend, error) {
		switch {
		case len(u.Hosts) > 1 || u.Path != "":
			return nil, errors.New("the URL is mem:// or mem://name")
		case len(u.Hosts) == 0:
			return New(), nil
		}
		return Named(u.Hosts[0]), nil
	}}, dsn.Dialect{})
}

// A Store is a backend.Backend that a test can also make fail. Clients that are
// given the same Store exclude each other.
type Store struct {
	mu      sync.Mutex
	down    bool
	tables  map[string]*queue.Table // by namespace
	waiters map[string]chan int64   // by claim ID; each takes the Seq of its grant
	swept   time.Time
}

// New returns an empty Store.
func New() *Store {
	return &Store{tables: map[string]*queue.Table{}, waiters: map[string]chan int64{}}
}

var (
	namedMu sync.Mutex
	named   = map[string]*Store{}
)

// Named returns the Store behind the URL mem://name. It lasts as long as the
// process.
func Named(name string) *Store {
	namedMu.Lock()
	defer namedMu.Unlock()
	if named[name] == nil {
		named[name] = New()
	}
	return named[name]
}

// SetDown starts or ends an outage. While the store is down its requests fail
// and claims go on expiring, so leases are lost if that lasts for a TTL.
func (s *Store) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
}

// Lose removes the holders of a name, and of the key of Once with the same text, in all namespaces, as
// a store that forgot them would. Each learns of it at its next renewal, within a quarter of its TTL.
func (s *Store) Lose(name string) {
	keys := []string{name, "\x00o" + name}
	if name != "" && name[0] == 0 { // anylock doubles a leading NUL
		keys[0] = "\x00" + name
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, t := range s.tables {
		for _, key := range keys {
			for _, e := range t.Entries(key, now) {
				if e.Granted {
					t.Remove(key, e.ID, now)
				}
			}
		}
	}
}

// Connect implements backend.Backend.
func (s *Store) Connect(settings backend.Settings) (backend.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tables[settings.Namespace]
	if t == nil {
		t = &queue.Table{Granted: s.wake}
		s.tables[settings.Namespace] = t
	}
	return &conn{store: s, table: t}, nil
}

func (s *Store) wake(id string, seq int64) {
	if granted, ok := s.waiters[id]; ok {
		granted <- seq
		delete(s.waiters, id)
	}
}
