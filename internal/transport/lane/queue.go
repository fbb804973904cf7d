package lane

import (
	"slices"
	"time"
)

// compactFrom is the least length at which a queue is rid of its withdrawn requests.
const compactFrom = 1024

// An entry has its own copy of what orders it, so that a long queue is sorted with few cache misses.
type entry[T Item] struct {
	item       T
	queued     time.Time
	due        time.Duration // since queue.origin
	serial     uint64
	background bool
}

func (a *entry[T]) before(b *entry[T]) bool {
	if a.background != b.background {
		return b.background
	}
	return a.due < b.due || a.due == b.due && a.serial < b.serial
}

// A queue is a binary heap of requests. It does without container/heap, which would allocate for
// each entry.
type queue[T Item] struct {
	entries []entry[T]
	// heldBack has the requests that a batch passed over because it had their key already. They
	// return to the heap one at a time, so that each batch does not pass over them all again. A key
	// is here only while the heap has a request with that key.
	heldBack  map[string][]entry[T]
	origin    time.Time
	serial    uint64
	compacted int // the length after the last compaction
	// maxDelay is the least MaxDelay since the queue was last empty. The most pressing request need
	// not be first, as it may be a retry.
	maxDelay time.Duration
}

func (q *queue[T]) add(item T, now time.Time) {
	if len(q.entries) >= max(2*q.compacted, compactFrom) {
		q.compact()
	}
	if d := item.ticket().MaxDelay; len(q.entries) == 0 || d > 0 && (q.maxDelay == 0 || d < q.maxDelay) {
		q.maxDelay = d
	}
	q.serial++
	t := item.ticket()
	q.push(entry[T]{item: item, queued: now, due: t.Due.Sub(q.origin), serial: q.serial, background: t.Background})
}

// compact drops withdrawn background requests. Others leave when they come to the front, but
// these may never get there.
func (q *queue[T]) compact() {
	q.entries = slices.DeleteFunc(q.entries, func(e entry[T]) bool {
		return e.background && !e.item.ticket().Queued() && len(q.heldBack) == 0
	})
	for i := len(q.entries)/2 - 1; i >= 0; i-- {
		q.sink(i)
	}
	q.compacted = len(q.entries)
}

// take removes a batch of up to size requests and marks them as sent. No two have the same key,
// if key is set. It also returns the requests that it removed because late said so.
func (q *queue[T]) take(now time.Time, spare []T, size int, key func(T) string, late func(entry[T]) bool) (batch, dropped []T) {
	if len(q.entries) == 1 && len(q.heldBack) == 0 {
		key = nil
	}
	var keys []string // of the batch
	batch = slices.Grow(spare, min(len(q.entries), size))
	for len(q.entries) > 0 && len(batch) < size {
		e := q.pop()
		if key != nil && slices.Contains(keys, key(e.item)) {
			q.holdBack(key(e.item), e)
			continue
		}
		switch {
		case late(e):
			if e.item.ticket().Withdraw() {
				dropped = append(dropped, e.item)
			}
		case e.item.ticket().MarkSent(now):
			batch = append(batch, e.item)
			if key != nil {
				keys = append(keys, key(e.item))
			}
			continue
		}
		if key != nil {
			q.readmit(key(e.item))
		}
	}
	for _, k := range keys {
		q.readmit(k)
	}
	return batch, dropped
}

func (q *queue[T]) holdBack(key string, e entry[T]) {
	if q.heldBack == nil {
		q.heldBack = map[string][]entry[T]{}
	}
	q.heldBack[key] = append(q.heldBack[key], e)
}

// readmit returns a key's next request to the heap.
func (q *queue[T]) readmit(key string) {
	held := q.heldBack[key]
	if len(held) == 0 {
		return
	}
	q.push(held[0])
	if held[0] = (entry[T]{}); len(held) == 1 {
		delete(q.heldBack, key)
	} else {
		q.heldBack[key] = held[1:]
	}
}

func (q *queue[T]) push(e entry[T]) {
	q.entries = append(q.entries, e)
	for i := len(q.entries) - 1; i > 0 && q.entries[i].before(&q.entries[(i-1)/2]); i = (i - 1) / 2 {
		q.entries[i], q.entries[(i-1)/2] = q.entries[(i-1)/2], q.entries[i]
	}
}

func (q *queue[T]) pop() entry[T] {
	first, last := q.entries[0], len(q.entries)-1
	q.entries[0], q.entries[last] = q.entries[last], entry[T]{}
	q.entries = q.entries[:last]
	q.sink(0)
	if last == 0 && cap(q.entries) > compactFrom {
		q.entries, q.compacted = nil, 0
	}
	return first
}

func (q *queue[T]) sink(i int) {
	for child := 2*i + 1; child < len(q.entries); i, child = child, 2*child+1 {
		if child+1 < len(q.entries) && q.entries[child+1].before(&q.entries[child]) {
			child++
		}
		if !q.entries[child].before(&q.entries[i]) {
			return
		}
		q.entries[i], q.entries[child] = q.entries[child], q.entries[i]
	}
}
