package engine

import (
	"container/heap"
	"time"
)

// maxTimersPerTick bounds the time for which one Tick keeps other events waiting.
const maxTimersPerTick = 512

// A timer is the next thing that is to happen to a call, a claim or a hold if no event comes first.
type timer struct {
	at    time.Duration // since Engine.origin
	place int           // in the heap, from 1; 0 while the timer is not set
	owner interface {
		onTimer(e *Engine, now time.Time)
	}
}

func (t *timer) isSet() bool { return t.place != 0 }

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
		e.stopTimer(t)
		t.owner.onTimer(e, now)
	}
}

func (e *Engine) setTimer(t *timer, at time.Time) {
	t.at = at.Sub(e.origin)
	if t.isSet() {
		heap.Fix(&e.timers, t.place-1)
	} else {
		heap.Push(&e.timers, t)
	}
}

func (e *Engine) stopTimer(t *timer) {
	if t.isSet() {
		heap.Remove(&e.timers, t.place-1)
	}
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
