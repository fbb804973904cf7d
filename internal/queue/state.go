package queue

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// State is all that a Table has under one name, for a store to save.
type State struct {
	Entries []backend.Entry
	Expires []time.Time // of each entry
	Result  Result      // zero if there is none
}

// Save returns a copy of a name's state.
func (t *Table) Save(name string) State {
	s := State{Result: t.results[name]}
	if q := t.queues[name]; q != nil {
		s.Entries, s.Expires = slices.Clone(q.entries), slices.Clone(q.expires)
	}
	return s
}

// Load gives a name a saved state.
func (t *Table) Load(name string, s State) {
	if !s.Result.Expires.IsZero() {
		t.setResult(name, s.Result)
	}
	if len(s.Entries) == 0 {
		return
	}
	if t.queues == nil {
		t.queues = map[string]*queue{}
	}
	q := &queue{}
	for i, e := range s.Entries {
		q.push(e, s.Expires[i])
	}
	t.queues[name] = q
	t.Advance(s.Entries[len(s.Entries)-1].Seq)
}

// Seq returns the last number given to a claim.
func (t *Table) Seq() int64 { return t.seq }

// Advance makes the numbers of later claims greater than seq.
func (t *Table) Advance(seq int64) { t.seq = max(t.seq, seq) }

// All lists the names that have a claim or a result.
func (t *Table) All() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(t.queues)), maps.Keys(t.results))
	slices.Sort(names)
	return slices.Compact(names)
}

// RenewAll gives every claim, expired or not, a whole TTL.
func (t *Table) RenewAll(now time.Time) {
	for _, q := range t.queues {
		for i := range q.entries {
			q.extend(i, now)
		}
	}
}

// Overdue calls claim for each claim that has expired. It says whether a result has,
// and returns the earliest expiry of either, or latest if that is sooner.
func (t *Table) Overdue(now, latest time.Time, claim func(name, id string)) (results bool, next time.Time) {
	next = latest
	due := func(expires time.Time) bool {
		if expires.Before(next) {
			next = expires
		}
		return !expires.After(now)
	}
	for name, q := range t.queues {
		for i, expires := range q.expires {
			if due(expires) {
				claim(name, q.entries[i].ID)
			}
		}
	}
	for _, r := range t.results {
		results = due(r.Expires) || results
	}
	return results, next
}

// States yields the state of each name that has one, in no order. The Table may change
// between one and the next, and a name that does may then be missed or repeated.
func (t *Table) States() iter.Seq2[string, State] {
	return func(yield func(string, State) bool) {
		for name, q := range t.queues {
			if !yield(name, State{q.entries, q.expires, t.results[name]}) {
				return
			}
		}
		for name, r := range t.results {
			if t.queues[name] == nil && !yield(name, State{Result: r}) {
				return
			}
		}
	}
}

// Len is the number of queues and results.
func (t *Table) Len() int { return len(t.queues) + len(t.results) }
