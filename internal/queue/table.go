// Package queue is the logic of lock queues, with no clock, network or disk.
package queue

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
)

// A Table holds the queues of many names. The zero value is ready for use. It
// is not safe for concurrent use.
type Table struct {
	// Granted, if set, is told of each claim that is granted after waiting.
	Granted func(id string, seq int64)
	// Manual keeps an expired claim, which can no longer be renewed, until it is
	// removed. Tables that are given the same calls then agree, whatever the times.
	Manual bool

	seq     int64             // the last number given to a claim
	queues  map[string]*queue // none is empty
	results map[string]Result
}

type queue struct {
	entries []backend.Entry // the grant rule has been applied to them
	expires []time.Time     // of each entry
}

// live returns a name's queue without its expired claims, or an empty one.
func (t *Table) live(name string, now time.Time) *queue {
	q := t.queues[name]
	if q == nil {
		return &queue{}
	}
	if !t.Manual && slices.ContainsFunc(q.expires, func(e time.Time) bool { return !e.After(now) }) {
		t.remove(name, q, func(i int) bool { return !q.expires[i].After(now) })
	}
	return q
}

func (t *Table) remove(name string, q *queue, doomed func(i int) bool) {
	kept, held := 0, 0
	for i, e := range q.entries {
		if doomed(i) {
			continue
		}
		q.entries[kept], q.expires[kept] = e, q.expires[i]
		kept++
		if e.Granted {
			held++
		}
	}
	clear(q.entries[kept:])
	q.entries, q.expires = q.entries[:kept], q.expires[:kept]
	if kept == 0 {
		delete(t.queues, name)
	}
	for _, e := range q.entries[held:backend.Grant(q.entries)] {
		if t.Granted != nil {
			t.Granted(e.ID, e.Seq)
		}
	}
}

// Enqueue puts a claim at the back of its queue. With noWait, it leaves it out
// unless it is granted.
func (t *Table) Enqueue(name string, d backend.Details, noWait bool, now time.Time) backend.Standing {
	q := t.live(name, now)
	t.seq++
	entries := append(q.entries, backend.Entry{Details: d, Seq: t.seq})
	if backend.Grant(entries) < len(entries) && noWait {
		return backend.Standing{}
	}
	q.entries, q.expires = entries, append(q.expires, now.Add(d.TTL))
	if t.queues == nil {
		t.queues = map[string]*queue{}
	}
	t.queues[name] = q
	return Standing(entries, len(entries)-1)
}

// Check says where a claim stands.
func (t *Table) Check(name, id string, now time.Time) backend.Standing {
	q := t.live(name, now)
	return Standing(q.entries, Index(q.entries, id))
}

// Renew extends a claim by its TTL, and says whether it did. Unless seq is 0, the claim
// must still have the grant with that number.
func (t *Table) Renew(name, id string, seq int64, now time.Time) bool {
	q := t.live(name, now)
	i := Index(q.entries, id)
	if i < 0 || !q.expires[i].After(now) || seq != 0 && Standing(q.entries, i).Seq != seq {
		return false
	}
	q.expires[i] = now.Add(q.entries[i].TTL)
	return true
}

// Remove removes a claim, and says whether it was there.
func (t *Table) Remove(name, id string, now time.Time) bool {
	q := t.live(name, now)
	i := Index(q.entries, id)
	if i >= 0 {
		t.remove(name, q, func(j int) bool { return j == i })
	}
	return i >= 0
}

// holder returns a claim's entry if it has the grant numbered seq, or else nil.
func (t *Table) holder(name, id string, seq int64, now time.Time) *backend.Entry {
	q := t.live(name, now)
	if i := Index(q.entries, id); i >= 0 && q.entries[i].Granted && q.entries[i].Seq == seq {
		return &q.entries[i]
	}
	return nil
}

// SetValue changes a claim's value, if it has the grant numbered seq.
func (t *Table) SetValue(name, id string, seq int64, value []byte, now time.Time) bool {
	e := t.holder(name, id, seq, now)
	if e != nil {
		e.Value = value
	}
	return e != nil
}

// Entries returns a copy of a name's queue.
func (t *Table) Entries(name string, now time.Time) []backend.Entry {
	return slices.Clone(t.live(name, now).entries)
}

// NextExpiry is when the first of a name's claims expires, unless it is
// renewed. The name must have one.
func (t *Table) NextExpiry(name string) time.Time {
	return slices.MinFunc(t.queues[name].expires, time.Time.Compare)
}

// Names lists the names with claims that start with prefix.
func (t *Table) Names(prefix string) []string {
	var names []string
	for name := range t.queues {
		if strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Expire removes the expired claims and results of all names. The other methods
// do so only for the name they are given.
func (t *Table) Expire(now time.Time) {
	for name := range t.queues {
		t.live(name, now)
	}
	maps.DeleteFunc(t.results, func(_ string, r Result) bool { return !r.Expires.After(now) })
}
