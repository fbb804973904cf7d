package lane

import "time"

const (
	// minSpacing is the least time between two batches in flight that are not full. On a fast
	// network the first is back sooner, so batches stay as large as they can be.
	minSpacing = 2 * time.Millisecond

	// overtakeAfter is the least time for which a full window holds back the next batch. It grows up
	// to fourfold while batches stay unanswered: a hung connection delays little, and a store that
	// is slow is not flooded.
	overtakeAfter = 50 * time.Millisecond

	// maxOvertaken bounds the unanswered batches beyond the window, and so the connections that a
	// silent store costs.
	maxOvertaken = 20

	// After quickOvertakes, batches leave no faster than hung ones time out. They would otherwise
	// reach maxOvertaken, and none could leave when the store is back.
	quickOvertakes = 4
)

// flow decides when the next batch may leave. Like TCP Vegas, it widens its window while that
// leaves the latency near that of a lone batch. On a long link the window thus fills the link, and
// on a store that is the bottleneck it stays narrow, where the store does best with large batches.
type flow struct {
	least, most int // the window's bounds
	strict      bool
	timeout     time.Duration

	window    int
	active    int    // batches in flight that count against the window
	overtaken int    // those that no longer do, as they seem to hang
	epoch     uint64 // of the active batches
	lastSent  time.Time

	latency, deviation time.Duration // smoothed, over the batches that were served
	baseline           time.Duration // the latency of a batch that waits for no other
	meanFull           time.Duration // the same of full batches, smoothed
}

// A Flight is a batch that has been sent.
type Flight struct {
	sent     time.Time
	epoch    uint64
	alone    bool
	full     bool
	patience time.Duration // the least time that one of its requests had in all, or 0 if none has a deadline
}

// nextDeparture returns when a batch may leave, or false if it must wait for one to land.
func (f *flow) nextDeparture(full bool, maxDelay time.Duration) (time.Time, bool) {
	var delay time.Duration
	switch {
	case f.active+f.overtaken >= f.most+maxOvertaken:
		return time.Time{}, false
	case f.active == 0, full && f.active < f.window:
		return time.Time{}, true
	case f.active < f.window:
		delay = max(f.latency/4, minSpacing)
	case f.strict:
		return time.Time{}, false
	default:
		delay = max(2*f.latency, overtakeAfter<<min(f.overtaken, 2))
		if f.overtaken >= quickOvertakes {
			delay = max(delay, f.timeout/(maxOvertaken-quickOvertakes))
		}
	}
	if maxDelay > 0 {
		delay = min(delay, maxDelay)
	}
	return f.lastSent.Add(delay), true
}

func (f *flow) depart(now time.Time) Flight {
	if f.active >= f.window {
		f.overtaken, f.active, f.window = f.overtaken+f.active, 0, f.least
		f.epoch++
	}
	f.active++
	f.lastSent = now
	return Flight{sent: now, epoch: f.epoch, alone: f.active <= f.least}
}

// land notes the end of a batch. backlog says whether requests are waiting.
func (f *flow) land(now time.Time, flight Flight, outcome Outcome, backlog bool) {
	if flight.epoch == f.epoch {
		f.active--
	} else {
		f.overtaken--
	}
	if outcome == Failed {
		f.window = f.least
	}
	if outcome != Served {
		return
	}

	took := now.Sub(flight.sent)
	if f.baseline == 0 {
		f.latency, f.baseline = took, took
	}
	f.deviation += ((took - f.latency).Abs() - f.deviation) / 4
	f.latency += (took - f.latency) / 8
	// The baseline rises slowly, since even a batch that is alone here may wait for another lane's.
	f.baseline = min(f.baseline, took)
	if flight.alone {
		f.baseline += (took - f.baseline) / 4
	}
	quick, slow := f.baseline*5/4, f.baseline*3/2
	if flight.full && (f.meanFull == 0 || took < f.meanFull/3) {
		f.meanFull = took
	} else if flight.full && flight.alone && f.active == 0 { // A later batch may have passed it at the store.
		f.meanFull += (took - f.meanFull) / 2
	}
	// Waiting cannot make a full batch larger, so it may queue at the store for longer, if its requests
	// have the time. It is measured against the mean and not the least, which fills a link whose latency varies.
	if flight.full && (flight.patience == 0 || took < flight.patience/3) {
		quick, slow = f.meanFull*7/4, f.meanFull*2
	}
	switch {
	case took > slow+time.Millisecond:
		f.window = max(f.window-1, f.least)
	case backlog && took <= quick:
		f.window = min(f.window+1, f.most)
	}
}

// tooLate says whether a request that has waited since queued would miss its deadline. One that
// has hardly waited is always sent, so that an estimate which is too high gets corrected. With a
// surplus of requests it costs nothing to be choosy, and a pause then does not fail all in flight.
func (f *flow) tooLate(now, queued, deadline time.Time, surplus bool) bool {
	if deadline.IsZero() || now.Sub(queued) <= f.latency/4 {
		return false
	}
	needed := f.latency + max(4*f.deviation, f.latency/4)
	if surplus {
		needed = max(needed, min(4*f.latency, deadline.Sub(queued)/2))
	}
	return now.Add(needed).After(deadline)
}
