package engine

import (
	"container/heap"
	"time"
)

// maxTimersPerTick bounds the time for which one Tick keeps other events waiting.
const maxTimersPerTick = 512

// A timer is the next thing that is to happen to a call, a claim or a hold if no event comes first.
//
// Timers on one beat form a ring, whose head alone is in the heap and has no owner. A heap of a
// million would miss the processor's cache at each level.
type timer struct {
	at         time.Duration // since Engine.origin
	place      int           // in the heap, from 1; 0 while the timer is not there
	prev, next *timer        // nil unless it is in a ring
	owner      interface {
		onTimer(e *Engine, now time.Time)
	}
}

func (t *timer) isSet() bool { return t.place != 0 || t.next != nil }

// dueAt returns the time for which a timer was last set.
func (e *Engine) dueAt(t *timer) time.Time { return e.origin.Add(t.at) }

// Next returns when Tick is next due, if it is.
func (e *Engine) Next() (time.Time, bool) {
	if len(e.timers) == 0 {
		return time.Time{}, false
	}
	return e.dueAt(e.timers[0]), true
}

// Tick handles timers that are due. It may leave some, and Next then says so. A Tick that
// comes late delays things, but lets nobody use a claim past its time.
func (e *Engine) Tick(now time.Time) {
	for range maxTimersPerTick {
		if len(e.timers) == 0 || e.timers[0].at > now.Sub(e.origin) {
			return
		}
		t := e.timers[0]
		if t.owner == nil {
			t = t.next
		}
		e.stopTimer(t)
		t.owner.onTimer(e, now)
	}
}

func (e *Engine) setTimer(t *timer, at time.Time) {
	e.stopTimer(t)
	t.at = at.Sub(e.origin)
	heap.Push(&e.timers, t)
}

// setTimerOnBeat is setTimer for a time that many timers share.
func (e *Engine) setTimerOnBeat(t *timer, at time.Time) {
	e.stopTimer(t)
	t.at = at.Sub(e.origin)
	head := e.beats[t.at]
	if head == nil {
		if head, e.spareBeat = e.spareBeat, nil; head == nil {
			head = new(timer)
		}
		*head = timer{at: t.at, prev: head, next: head}
		e.beats[t.at] = head
		heap.Push(&e.timers, head)
	}
	t.prev, t.next = head.prev, head
	t.prev.next, head.prev = t, t
}

func (e *Engine) stopTimer(t *timer) {
	if t.place != 0 {
		heap.Remove(&e.timers, t.place-1)
	}
	if t.next == nil {
		return
	}
	t.prev.next, t.next.prev = t.next, t.prev
	if head := t.prev; head == t.next { // Nothing else is left in the ring.
		heap.Remove(&e.timers, head.place-1)
		delete(e.beats, head.at)
		e.spareBeat = head
	}
	t.prev, t.next = nil, nil
}

// A timerHeap implements heap.Interface, with the earliest timer first.
type timerHeap []*timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].at < h[j].at }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (h *timerHeap) Push(x any) {
	t := x.(*timer)
	*h = append(*h, t)
	t.place = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.place = nil, (*h)[:last], 0
	return t
}
