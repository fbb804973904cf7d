package anylock

import (
	"context"
	"errors"
	"time"
)

// EventKind says what an [Event] reports. Later releases may add kinds.
type EventKind string

// Each acquire gives EventWaiting, and then EventAcquired or EventFailed. Each
// lease, a re-entry included, ends with EventReleased or EventLost.
const (
	EventWaiting       EventKind = "waiting"
	EventAcquired      EventKind = "acquired"
	EventFailed        EventKind = "failed"
	EventReleased      EventKind = "released"
	EventLost          EventKind = "lost"
	EventFallback      EventKind = "fallback"       // a local lease is granted
	EventRenewalFailed EventKind = "renewal_failed" // for a request, so it has no Name
)

// An Event is something that happened in a client.
type Event struct {
	Kind    EventKind
	Backend string
	Name    string
	Mode    Mode
	Token   int64
	// Elapsed is the wait of an acquire that has ended, or the life of a lease
	// that has.
	Elapsed time.Duration
	// Err is why an acquire, a lease or a renewal failed.
	Err error
}

// WithObserver calls fn for each [Event], with a ctx that has the values of the
// acquire's. fn is called from many goroutines, and must be quick. Package
// telemetry makes one for OpenTelemetry. If there are several, each is called.
func WithObserver(fn func(context.Context, Event)) ClientOption {
	return func(c *config) {
		switch first := c.observer; {
		case fn == nil:
		case first == nil:
			c.observer = fn
		default:
			c.observer = func(ctx context.Context, e Event) {
				first(ctx, e)
				fn(ctx, e)
			}
		}
	}
}

// observe must be called without Client.mu.
func (c *Client) observe(ctx context.Context, e Event) {
	if c.observer != nil {
		e.Backend = c.info.Name
		c.observer(ctx, e)
	}
}

func (c *Client) acquireObserved(k *call) (*Lease, error) {
	start, e := time.Now(), Event{Kind: EventWaiting, Name: k.name, Mode: modeOf(k.limit())}
	c.observe(k.ctx, e)
	lease, err := c.obtain(k)
	e.Kind, e.Elapsed, e.Err = EventFailed, time.Since(start), c.fail("lock", k.name, err)
	if err == nil {
		e.Kind, e.Token = EventAcquired, lease.Token()
	}
	c.observe(k.ctx, e)
	return lease, e.Err
}

// refused reports a call that failed before it came to its acquire, unless err is nil.
func (c *Client) refused(k *call, err error) error {
	if err != nil {
		c.observe(k.ctx, Event{Kind: EventWaiting, Name: k.name, Mode: ModeExclusive})
		c.observe(k.ctx, Event{Kind: EventFailed, Name: k.name, Mode: ModeExclusive, Err: err})
	}
	return err
}

// tellEnd adds the end of a lease to the client's news.
func (l *Lease) tellEnd() {
	c := l.client()
	if c.observer == nil {
		return
	}
	e := Event{Kind: EventReleased, Name: l.Name(), Mode: modeOf(l.limit), Token: l.Token(), Elapsed: time.Since(*l.since)}
	if errors.Is(l.err, ErrLost) {
		e.Kind, e.Err = EventLost, l.err
	}
	c.news = append(c.news, func() { c.observe(l.Context(), e) })
}
