// Package queue is the logic of lock queues, with no network or disk. A Table has no clock either.
package queue

import (
	"cmp"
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

// live returns a name's queue without its expired claims, or an empty one.
func (t *Table) live(name string, now time.Time) *queue {
	q := t.queues[name]
	if q == nil {
		return &queue{}
	}
	if !t.Manual && !q.soonest.After(now) {
		q.dropExpired(now)
		t.settle(name, q)
	}
	return q
}

// settle follows a removal from a queue.
func (t *Table) settle(name string, q *queue) {
	if q.advance(t.Granted); len(q.entries) == 0 {
		delete(t.queues, name)
	}
}

// Enqueue puts a claim at the back of its queue. With noWait, it leaves it out
// unless it is granted.
func (t *Table) Enqueue(name string, d backend.Details, noWait bool, now time.Time) backend.Standing {
	q := t.live(name, now)
	t.seq++
	s := backend.Standing{State: backend.Waiting, Order: t.seq, Ahead: q.turns}
	if q.holders == len(q.entries) && q.admits(d.Limit) {
		s = backend.Standing{State: backend.Granted, Seq: t.seq}
	} else if noWait {
		return backend.Standing{}
	}
	q.push(backend.Entry{Details: d, Seq: t.seq}, now.Add(d.TTL))
	if t.queues == nil {
		t.queues = map[string]*queue{}
	}
	t.queues[name] = q
	return s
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
	q.extend(i, now)
	return true
}

// Remove removes a claim, and says whether it was there.
func (t *Table) Remove(name, id string, now time.Time) bool {
	q := t.live(name, now)
	i := Index(q.entries, id)
	if i >= 0 {
		q.remove(i)
		t.settle(name, q)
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

// SetValue changes a claim's value, and its Since unless that is zero, if it has the grant numbered seq.
func (t *Table) SetValue(name, id string, seq int64, value []byte, since, now time.Time) bool {
	e := t.holder(name, id, seq, now)
	if e != nil {
		e.Value, e.Since = value, cmp.Or(since, e.Since)
	}
	return e != nil
}

// Entries returns a copy of a name's queue.
func (t *Table) Entries(name string, now time.Time) []backend.Entry {
	return slices.Clone(t.live(name, now).entries)
}

// NextExpiry is a time before which none of a name's claims expires. The name must have one.
func (t *Table) NextExpiry(name string) time.Time { return t.queues[name].soonest }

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
