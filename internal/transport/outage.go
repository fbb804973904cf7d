package transport

import (
	"context"
	"errors"
	"time"

	"github.com/anylock/anylock/backend"
)

// recoveryPace is how often a client with nothing else to send looks whether the store is back.
const recoveryPace = time.Second

// An Outage is news of a time in which the store is down.
type Outage struct {
	Stage  Stage
	Length time.Duration // so far, from the first request that went unanswered
	Cause  error         // the failure of the probe that found it
}

// A Stage says what has become of an outage.
type Stage uint8

// An outage that has Begun is later Recovered, or Abandoned by a client that closes.
const (
	Begun Stage = iota
	Recovered
	Abandoned
)

type outage struct {
	since time.Time
	cause error
	timer *time.Timer // calls lookForRecovery
}

func (h *health) beginOutageLocked(since time.Time, cause error) {
	if h.outage != nil || h.ctx.Err() != nil {
		return
	}
	o := &outage{since: since, cause: cause}
	h.outage, o.timer = o, time.AfterFunc(recoveryPace, func() { h.lookForRecovery(o) })
	h.report(Outage{Begun, time.Since(since), cause})
}

func (h *health) endOutageLocked(end Stage) {
	if o := h.outage; o != nil {
		o.timer.Stop()
		h.outage = nil
		h.report(Outage{end, time.Since(o.since), o.cause})
	}
}

// lookForRecovery keeps a client that has become idle from showing the store as down for ever.
func (h *health) lookForRecovery(o *outage) {
	h.mu.Lock()
	idle := h.inFlight == 0
	h.mu.Unlock()
	if idle {
		ctx, cancel := context.WithTimeout(h.ctx, h.timeout)
		defer cancel()
		if !errors.Is(h.probe(ctx), backend.ErrUnavailable) {
			h.noteAnswer()
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.outage == o {
		o.timer.Reset(recoveryPace)
	}
}
