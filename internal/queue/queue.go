package queue

import (
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// A queue has the claims on one name. It keeps running totals, so that joining at the back and
// leaving from the front take the same time however many claims wait.
type queue struct {
	entries []backend.Entry // the grant rule has been applied to them
	expires []time.Time     // of each entry
	soonest time.Time       // no entry expires before it
	holders int
	limit   int // the smallest among the holders, if there are any
	turns   int // the entries that wait and are not shared
}

func (q *queue) admits(limit int) bool { return q.holders == 0 || q.holders < min(q.limit, limit) }

func takesATurn(e *backend.Entry) bool { return !e.Granted && e.Limit != backend.Unlimited }

func (q *queue) push(e backend.Entry, expires time.Time) {
	if len(q.entries) == 0 || expires.Before(q.soonest) {
		q.soonest = expires
	}
	if e.Granted = false; takesATurn(&e) {
		q.turns++
	}
	q.entries, q.expires = append(q.entries, e), append(q.expires, expires)
	q.advance(nil)
}

// advance grants what the rule allows, and tells granted of each, unless that is nil.
func (q *queue) advance(granted func(id string, seq int64)) {
	for ; q.holders < len(q.entries) && q.admits(q.entries[q.holders].Limit); q.holders++ {
		e := &q.entries[q.holders]
		if takesATurn(e) {
			q.turns--
		}
		if e.Granted = true; q.holders == 0 || e.Limit < q.limit {
			q.limit = e.Limit
		}
		if granted != nil {
			granted(e.ID, e.Seq)
		}
	}
}

// remove must be followed by advance.
func (q *queue) remove(i int) {
	gone := q.entries[i]
	q.entries, q.expires = without(q.entries, i), without(q.expires, i)
	switch {
	case takesATurn(&gone):
		q.turns--
	case gone.Granted:
		q.holders--
		q.findLimit()
	}
}

// findLimit follows the removal of holders, which cannot have lowered the limit.
func (q *queue) findLimit() {
	least, limit := q.limit, backend.Unlimited
	for i := 0; i < q.holders && limit > least; i++ {
		limit = min(limit, q.entries[i].Limit)
	}
	q.limit = limit
}

// without deletes an element by moving the shorter side.
func without[T any](s []T, i int) []T {
	if i >= len(s)/2 {
		return slices.Delete(s, i, i+1)
	}
	copy(s[1:], s[:i])
	clear(s[:1])
	return s[1:]
}

// dropExpired must be followed by advance.
func (q *queue) dropExpired(now time.Time) {
	kept := 0
	q.holders, q.turns = 0, 0
	for i, e := range q.entries {
		expires := q.expires[i]
		if !expires.After(now) {
			continue
		}
		if kept == 0 || expires.Before(q.soonest) {
			q.soonest = expires
		}
		if e.Granted {
			q.holders++
		} else if takesATurn(&e) {
			q.turns++
		}
		q.entries[kept], q.expires[kept] = e, expires
		kept++
	}
	clear(q.entries[kept:])
	q.entries, q.expires = q.entries[:kept], q.expires[:kept]
	q.findLimit()
}

// extend gives an entry a whole TTL. That ends sooner than before if the clock has gone back.
func (q *queue) extend(i int, now time.Time) {
	if q.expires[i] = now.Add(q.entries[i].TTL); q.expires[i].Before(q.soonest) {
		q.soonest = q.expires[i]
	}
}
