package queue

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

const (
	// Long is the length from which a queue costs much more to read whole than in part.
	Long = 32

	maxRecentNames = 256
	// recentFor is shorter than a restore of the store takes, after which nothing that was
	// known of a queue would hold.
	recentFor = 2 * time.Second
)

// Recent remembers something about a few busy names, for a moment. It may forget any at any time.
// The zero value is ready for concurrent use.
type Recent[V any] struct {
	mu     sync.Mutex
	byName map[string]noted[V]
	timer  *time.Timer // set while byName is
}

type noted[V any] struct {
	value V
	at    time.Time
}

// Get returns what was last noted of a name.
func (r *Recent[V]) Get(name string) (value V, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n, ok := r.byName[name]; ok && time.Since(n.at) < recentFor {
		return n.value, true
	}
	return value, false
}

// Note remembers a value if worthIt is set, and otherwise forgets the name.
func (r *Recent[V]) Note(name string, value V, worthIt bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !worthIt {
		delete(r.byName, name)
		return
	}
	if r.byName == nil || len(r.byName) >= maxRecentNames {
		r.byName = map[string]noted[V]{}
	}
	r.byName[name] = noted[V]{value, time.Now()}
	if r.timer == nil {
		r.timer = time.AfterFunc(recentFor, r.dropOld)
	}
}

// dropOld sees to it that an idle name costs no memory.
func (r *Recent[V]) dropOld() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.byName, func(_ string, n noted[V]) bool { return time.Since(n.at) >= recentFor })
	if len(r.byName) > 0 {
		r.timer.Reset(recentFor)
	} else {
		r.byName, r.timer = nil, nil
	}
}

// Listings remembers the long queues that were last read whole. No claim ever enters a queue ahead of
// another, so a listing has all that can be ahead of any claim in it. Near the front, a Check
// need then read only a few keys.
type Listings struct{ recent Recent[*listing] }

type listing struct {
	mu     sync.Mutex
	claims []Listed
}

// Listed is a claim's ID, and where the store has it.
type Listed struct{ ID, Key string }

// Note takes a whole queue, in order, and keeps its slice.
func (l *Listings) Note(name string, claims []Listed) {
	l.recent.Note(name, &listing{claims: claims}, len(claims) >= Long)
}

// Front returns a queue up to the last of some claims, or nil unless they are among the first n.
func (l *Listings) Front(name string, claims []backend.Claim, n int) []Listed {
	known, ok := l.recent.Get(name)
	if !ok {
		return nil
	}
	known.mu.Lock()
	defer known.mu.Unlock()
	front, end := known.claims[:min(n, len(known.claims))], 0
	for i := range claims {
		at := slices.IndexFunc(front, func(c Listed) bool { return c.ID == claims[i].ID })
		if at < 0 {
			return nil
		}
		end = max(end, at+1)
	}
	return slices.Clone(front[:end])
}

// Drop forgets a claim that has left a queue.
func (l *Listings) Drop(name string, gone Listed) {
	if known, ok := l.recent.Get(name); ok {
		known.mu.Lock()
		defer known.mu.Unlock()
		if at := slices.Index(known.claims, gone); at >= 0 {
			known.claims = without(known.claims, at)
		}
	}
}
