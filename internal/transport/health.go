package transport

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
)

// probeTries lets a probe get past pooled connections that broke together.
const probeTries = 3

// health judges whether the store is down, and only by requests that were sent. One that fails or
// hangs is not enough, since it may have met one broken connection. So after a quarter of the
// timeout without any answer, health sends a request of its own. If that has had none either by
// nineteen twentieths of the timeout, the store is down. The verdict thus comes just before the
// first caller's time is up.
type health struct {
	ctx     context.Context
	timeout time.Duration
	probe   func(context.Context) error
	yield   func() // waits behind the goroutines that are ready to run
	report  func(Outage)

	mu          sync.Mutex
	inFlight    int
	silentSince time.Time   // since when an answer has been owed; zero if none is
	failed      bool        // a request has failed since the last answer
	timer       *time.Timer // starts a probe
	watching    bool        // timer is set, or a probe is in progress
	downUntil   time.Time   // zero unless the store has been found down since the last answer
	outage      *outage     // nil under the same condition
}

func (h *health) down(now time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return now.Before(h.downUntil)
}

func (h *health) noteSent() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.inFlight++
	h.suspectLocked()
}

func (h *health) noteEnded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.inFlight--
	if h.inFlight == 0 && !h.failed {
		h.silentSince = time.Time{}
	}
}

func (h *health) noteAnswer() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failed, h.silentSince, h.downUntil = false, time.Time{}, time.Time{}
	h.endOutageLocked(Recovered)
	if h.inFlight > 0 {
		h.suspectLocked()
	}
}

// noteResult takes an error that has been classified. A refusal is an answer too.
func (h *health) noteResult(err error) {
	if !errors.Is(err, backend.ErrUnavailable) {
		h.noteAnswer()
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failed = true
	if now := time.Now(); now.Before(h.downUntil) {
		h.markDownLocked(now)
	}
}

// markDownLocked lets the verdict lapse unless failures confirm it, so that a client which has been
// idle does not act on old news.
func (h *health) markDownLocked(now time.Time) {
	h.downUntil, h.silentSince = now.Add(2*h.timeout), time.Time{}
}

func (h *health) suspectLocked() {
	now := time.Now()
	if now.Before(h.downUntil) {
		return
	}
	if h.silentSince.IsZero() {
		h.silentSince = now
	}
	if h.watching || h.ctx.Err() != nil {
		return
	}
	wait := pace.Ahead(h.silentSince.Add(h.timeout / 4).Sub(now))
	h.watching = true
	if h.timer == nil {
		h.timer = time.AfterFunc(wait, h.onTimer)
	} else {
		h.timer.Reset(wait)
	}
}

func (h *health) onTimer() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if since := h.silentSince; !since.IsZero() && time.Since(since) >= h.timeout/4 {
		h.mu.Unlock()
		starved, failure := h.ask()
		if failure == nil {
			h.noteAnswer()
		}
		h.mu.Lock()
		switch {
		case failure == nil || !h.silentSince.Equal(since):
		case starved:
			h.silentSince = time.Now()
		default:
			h.markDownLocked(time.Now())
			h.beginOutageLocked(since, failure)
		}
	}
	h.watching = false
	if !h.silentSince.IsZero() {
		h.suspectLocked()
	}
}

// ask returns an error unless the store answers a probe. One try has only half of the time, so that a driver
// whose connection hangs can replace it for the next. A try proves nothing if the process is so
// starved that a goroutine waits long for a CPU, since the answer may only be waiting to be read.
func (h *health) ask() (starved bool, failure error) {
	ctx, cancel := context.WithTimeout(h.ctx, h.timeout*7/10)
	defer cancel()
	failure = backend.ErrUnavailable
	for try := 1; ctx.Err() == nil; try++ {
		start := time.Now()
		once, cancel := context.WithTimeout(ctx, h.timeout*7/20)
		failure = h.probe(once)
		if cancel(); !errors.Is(failure, backend.ErrUnavailable) {
			return false, nil
		}
		failed := time.Now()
		if h.yield(); time.Since(failed) > h.timeout/10 {
			return true, failure
		}
		if try == probeTries {
			break
		}
		pace.Sleep(ctx, h.timeout/20-time.Since(start), nil)
	}
	return false, failure
}

func (h *health) stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer != nil {
		h.timer.Stop()
	}
	h.endOutageLocked(Abandoned)
}

// probe releases a claim that does not exist. That changes nothing, and unlike a Ping it fails on
// a store that can be reached but cannot take locks.
func (t *Transport) probe(ctx context.Context) error {
	claims := []backend.Claim{{Name: "\x00p", Details: backend.Details{ID: t.config.NewID()}}}
	result := errUnreported
	if err := t.conn.Release(ctx, claims, func(_ int, _ bool, err error) { result = err }); err != nil {
		result = err
	}
	return t.Classify(result)
}
