package anylock

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/anylock/anylock/internal/transport"
)

// EventKind says what an [Event] reports. Later releases may add kinds.
type EventKind string

// Each acquire gives EventWaiting, and then EventAcquired or EventFailed. Each
// lease, a re-entry included, ends with EventReleased or EventLost. One that Close
// ends counts as released, even if Close then reports it as left to expire.
const (
	EventWaiting       EventKind = "waiting"
	EventAcquired      EventKind = "acquired"
	EventFailed        EventKind = "failed"
	EventReleased      EventKind = "released"
	EventLost          EventKind = "lost"
	EventFallback      EventKind = "fallback"       // a local lease is granted
	EventRenewalFailed EventKind = "renewal_failed" // for a request, so it has no Name
)

// An outage gives EventStoreDown, and then EventStoreUp or EventClosedWhileDown. They have no Name.
// The store is down when it has answered nothing, not even a probe, for about the client's timeout, or
// a third of that if it refuses connections. A client notices an outage only while it is in use, but
// it then watches for the end of the outage by itself.
const (
	EventStoreDown       EventKind = "store_down"
	EventStoreUp         EventKind = "store_up"
	EventClosedWhileDown EventKind = "closed_while_down"
)

// A call of [Client.Once] whose function has returned, or that has found a result, ends with one of
// these. Name is its key.
const (
	EventOnceRan        EventKind = "once_ran"        // Err is the function's; without one, the result is stored
	EventOnceReplayed   EventKind = "once_replayed"   // it returned a stored result
	EventOnceUnrecorded EventKind = "once_unrecorded" // see ErrUnrecorded
)

// An Event is something that happened in a client.
type Event struct {
	Kind    EventKind
	Backend string
	Name    string
	Mode    Mode
	Token   int64
	// Elapsed is how long a finished acquire waited, how long an ended lease was held, how long a call of
	// Once took, or how long an outage has lasted.
	Elapsed time.Duration
	// Err is why an acquire, a lease, a renewal, a call of Once or the store failed.
	Err error
}

// WithObserver calls fn for each [Event], with a ctx that has the values of the
// acquire's. Package telemetry makes one for OpenTelemetry. If there are several,
// each is called.
//
// fn is called from many goroutines, and may call the client. The events of an acquire,
// an Unlock or a Once come before that call returns, so fn should be quick. The others come in
// order on a goroutine of their own, and are dropped once fn is over 1,024 events and 5 s
// behind. A panic in fn is recovered and logged.
func WithObserver(fn func(context.Context, Event)) ClientOption {
	return func(c *config) {
		if fn != nil {
			c.observers = append(c.observers, fn)
		}
	}
}

func (c *Client) observed() bool { return len(c.observers) > 0 }

// observeWait reports that an acquire begins, and returns the time for observeResult.
func (c *Client) observeWait(ctx context.Context, name string, o *acquireOptions) (start time.Time) {
	if c.observed() {
		start = time.Now()
		c.observe(ctx, Event{Kind: EventWaiting, Name: name, Mode: modeOf(o.Limit)})
	}
	return start
}

// observeResult reports how an acquire has ended, and returns that as the result of the operation op.
func (c *Client) observeResult(ctx context.Context, op, name string, o *acquireOptions, start time.Time, lease *Lease, err error) (*Lease, error) {
	err = c.fail(op, name, err)
	if c.observed() {
		event := Event{Kind: EventFailed, Name: name, Mode: modeOf(o.Limit), Elapsed: time.Since(start), Err: err}
		if err == nil {
			event.Kind, event.Token = EventAcquired, lease.Token()
		}
		c.observe(ctx, event)
	}
	return lease, err
}

// reportFallback logs and reports an acquire's lease if that is local.
func (c *Client) reportFallback(ctx context.Context, k *call) {
	if k.Outage != nil {
		c.logNow(slog.LevelWarn, "using a local lock", slog.String("name", k.Name), slog.Any("error", k.Outage))
		c.observe(ctx, Event{Kind: EventFallback, Name: k.Name, Mode: modeOf(k.Limit), Err: k.Outage})
	}
}

// observe calls the observers on this goroutine, which must not have Client.mu.
func (c *Client) observe(ctx context.Context, e Event) {
	e.Backend = c.info.Name
	for _, observer := range c.observers {
		c.callObserver(ctx, observer, e)
	}
}

// callObserver recovers from a panic, which would otherwise keep a lease that has been granted
// from reaching its caller. Nobody could then unlock it.
func (c *Client) callObserver(ctx context.Context, observer func(context.Context, Event), e Event) {
	defer func() {
		if p := recover(); p != nil {
			c.logLater(slog.LevelWarn, "observer panicked", slog.String("event", string(e.Kind)), slog.String("panic", fmt.Sprint(p)))
		}
	}()
	observer(ctx, e)
}

func (c *Client) onRenewalFailure(err error) {
	c.logLater(slog.LevelDebug, "renewal failed", slog.Any("error", err))
	if c.observed() {
		c.events.post(func() { c.observe(context.Background(), Event{Kind: EventRenewalFailed, Err: err}) })
	}
}

func (c *Client) onOutage(o transport.Outage) {
	e := Event{Elapsed: o.Length, Err: o.Cause}
	switch o.Stage {
	case transport.Begun:
		e.Kind = EventStoreDown
		c.logLater(slog.LevelWarn, "the store is down", slog.Any("error", o.Cause))
	case transport.Recovered:
		e.Kind, e.Err = EventStoreUp, nil
		c.logLater(slog.LevelInfo, "the store is back", slog.Duration("after", o.Length))
	case transport.Abandoned:
		e.Kind = EventClosedWhileDown
	}
	if c.observed() {
		c.events.post(func() { c.observe(context.Background(), e) })
	}
}

// reportOnce logs and reports how a call of Once has ended, if it ran or replayed.
func (c *Client) reportOnce(ctx context.Context, o *onceCall, start time.Time, err error) {
	e := Event{Name: o.name, Mode: ModeExclusive, Err: err}
	level, message := slog.LevelDebug, ""
	switch {
	case o.unrecorded:
		e.Kind, level, message = EventOnceUnrecorded, slog.LevelWarn, "once ran, but its result is unrecorded"
	case o.ran:
		e.Kind, message = EventOnceRan, "once ran"
	case o.recorded:
		e.Kind, message = EventOnceReplayed, "once replayed"
	default:
		return
	}
	if err != nil {
		c.logNow(level, message, slog.String("name", o.name), slog.Any("error", err))
	} else {
		c.logNow(level, message, slog.String("name", o.name))
	}
	if c.observed() {
		e.Elapsed = time.Since(start)
		c.observe(ctx, e)
	}
}

// logNow logs on this goroutine, which must be a caller's, and must not have Client.mu.
func (c *Client) logNow(level slog.Level, message string, attrs ...slog.Attr) {
	if c.log == nil {
		return
	}
	defer func() { _ = recover() }() // As for an observer, but there is nowhere to report it.
	attrs = append([]slog.Attr{slog.String("backend", c.info.Name)}, attrs...)
	c.log.LogAttrs(context.Background(), level, "anylock: "+message, attrs...)
}

// logLater returns at once. It leaves even the level's test to the notifier, since that is the user's code.
func (c *Client) logLater(level slog.Level, message string, attrs ...slog.Attr) {
	if c.log != nil {
		c.logs.post(func() { c.logNow(level, message, attrs...) })
	}
}
