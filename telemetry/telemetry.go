// Package telemetry reports what a client does through OpenTelemetry.
//
//	anylock.wait.duration     histogram, s  each acquire, by outcome
//	anylock.hold.duration     histogram, s  each lease
//	anylock.waiting           up-down       acquires in progress
//	anylock.held              up-down       leases, re-entries included
//	anylock.acquires          counter       by outcome
//	anylock.losses            counter       leases that were lost
//	anylock.fallbacks         counter       local leases
//	anylock.renewal.failures  counter       requests that failed
//	anylock.outages           counter       times that a client found the store down
//	anylock.store.down        up-down       clients that find the store down now
//	anylock.once              counter       calls of Once, by outcome
//
// All have the attribute backend, and those about locks have mode. The outcomes of an acquire are
// acquired, locked, canceled, unavailable, denied, invalid, deadlock, lost and closed. Those of
// Once are ran, replayed, unrecorded, and failed if its function did. Each acquire is also a span,
// anylock.acquire, which has the lock's name.
package telemetry

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/anylock/anylock"
)

const (
	scope     = "github.com/anylock/anylock"
	maxGroups = 100
)

// An Option configures [New].
type Option func(*observer)

// WithMeterProvider replaces the global provider.
func WithMeterProvider(p metric.MeterProvider) Option { return func(o *observer) { o.meters = p } }

// WithTracerProvider replaces the global provider.
func WithTracerProvider(p trace.TracerProvider) Option { return func(o *observer) { o.tracers = p } }

// WithGroups adds the attribute group to the metrics. group maps a lock's name to one
// of a few values, such as its first segment. Values beyond the first 100 become "other".
func WithGroups(group func(name string) string) Option { return func(o *observer) { o.group = group } }

type observer struct {
	meters  metric.MeterProvider
	tracers trace.TracerProvider
	tracer  trace.Tracer
	group   func(string) string

	wait, hold                                                  metric.Float64Histogram
	waiting, held, down                                         metric.Int64UpDownCounter
	acquires, losses, fallbacks, renewalFailures, outages, once metric.Int64Counter

	mu     sync.Mutex
	groups map[string]bool
}

// New returns a function for [anylock.WithObserver]. Any number of clients can share it.
func New(opts ...Option) (func(context.Context, anylock.Event), error) {
	o := &observer{meters: otel.GetMeterProvider(), tracers: otel.GetTracerProvider(), groups: map[string]bool{}}
	for _, opt := range opts {
		opt(o)
	}
	o.tracer = o.tracers.Tracer(scope)
	m, text := o.meters.Meter(scope), metric.WithDescription
	seconds := metric.WithUnit("s")
	buckets := metric.WithExplicitBucketBoundaries(.0005, .001, .005, .01, .05, .1, .5, 1, 5, 15, 60, 300, 3600)
	var errs [11]error
	o.wait, errs[0] = m.Float64Histogram("anylock.wait.duration", text("How long acquires took."), seconds, buckets)
	o.hold, errs[1] = m.Float64Histogram("anylock.hold.duration", text("How long leases lasted."), seconds, buckets)
	o.waiting, errs[2] = m.Int64UpDownCounter("anylock.waiting", text("Acquires in progress."))
	o.held, errs[3] = m.Int64UpDownCounter("anylock.held", text("Leases that are held."))
	o.acquires, errs[4] = m.Int64Counter("anylock.acquires", text("Acquires that have ended."))
	o.losses, errs[5] = m.Int64Counter("anylock.losses", text("Leases that were lost."))
	o.fallbacks, errs[6] = m.Int64Counter("anylock.fallbacks", text("Local leases granted while the store was unavailable."))
	o.renewalFailures, errs[7] = m.Int64Counter("anylock.renewal.failures", text("Renewal requests that failed."))
	o.outages, errs[8] = m.Int64Counter("anylock.outages", text("Times that a client found the store down."))
	o.down, errs[9] = m.Int64UpDownCounter("anylock.store.down", text("Clients that find the store down."))
	o.once, errs[10] = m.Int64Counter("anylock.once", text("Calls of Once that ran their function or replayed its result."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return o.observe, nil
}

func (o *observer) observe(ctx context.Context, e anylock.Event) {
	attrs := append(make([]attribute.KeyValue, 0, 4), attribute.String("backend", e.Backend))
	if e.Mode != "" {
		attrs = append(attrs, attribute.String("mode", string(e.Mode)))
		if o.group != nil {
			attrs = append(attrs, attribute.String("group", o.groupOf(e.Name)))
		}
	}
	with := metric.WithAttributes(attrs...)
	switch e.Kind {
	case anylock.EventWaiting:
		o.waiting.Add(ctx, 1, with)
		// A counter that starts at 1 shows no increase, so its first event would raise no alert.
		o.losses.Add(ctx, 0, with)
		o.fallbacks.Add(ctx, 0, with)
	case anylock.EventAcquired, anylock.EventFailed:
		o.waiting.Add(ctx, -1, with)
		if e.Kind == anylock.EventAcquired {
			o.held.Add(ctx, 1, with)
		}
		result := outcome(e.Err)
		with = metric.WithAttributes(append(attrs, attribute.String("outcome", result))...)
		o.acquires.Add(ctx, 1, with)
		o.wait.Record(ctx, e.Elapsed.Seconds(), with)
		o.span(ctx, e, result)
	case anylock.EventReleased, anylock.EventLost:
		o.held.Add(ctx, -1, with)
		o.hold.Record(ctx, e.Elapsed.Seconds(), with)
		if e.Kind == anylock.EventLost {
			o.losses.Add(ctx, 1, with)
		}
	case anylock.EventFallback:
		o.fallbacks.Add(ctx, 1, with)
	case anylock.EventRenewalFailed:
		o.renewalFailures.Add(ctx, 1, with)
	case anylock.EventStoreDown:
		o.outages.Add(ctx, 1, with)
		o.down.Add(ctx, 1, with)
	case anylock.EventStoreUp, anylock.EventClosedWhileDown:
		o.down.Add(ctx, -1, with)
	case anylock.EventOnceRan, anylock.EventOnceReplayed, anylock.EventOnceUnrecorded:
		o.countOnce(ctx, e, attrs)
	}
}

func (o *observer) countOnce(ctx context.Context, e anylock.Event, attrs []attribute.KeyValue) {
	result := strings.TrimPrefix(string(e.Kind), "once_")
	if e.Kind == anylock.EventOnceRan && e.Err != nil {
		result = "failed"
	}
	// It starts at 0 for the same reason as the losses.
	o.once.Add(ctx, 0, metric.WithAttributes(append(attrs, attribute.String("outcome", "unrecorded"))...))
	o.once.Add(ctx, 1, metric.WithAttributes(append(attrs, attribute.String("outcome", result))...))
}

func (o *observer) groupOf(name string) string {
	group := strings.ToValidUTF8(o.group(name), "\uFFFD")
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.groups[group] && len(o.groups) == maxGroups {
		return "other"
	}
	o.groups[group] = true
	return group
}

func (o *observer) span(ctx context.Context, e anylock.Event, result string) {
	_, span := o.tracer.Start(ctx, "anylock.acquire", trace.WithTimestamp(time.Now().Add(-e.Elapsed)))
	defer span.End()
	if !span.IsRecording() {
		return
	}
	span.SetAttributes(
		attribute.String("anylock.name", strings.ToValidUTF8(e.Name, "\uFFFD")),
		attribute.String("anylock.backend", e.Backend),
		attribute.String("anylock.mode", string(e.Mode)),
		attribute.String("anylock.outcome", result),
		attribute.String("anylock.token", strconv.FormatInt(e.Token, 10)))
	if e.Err != nil && result != "locked" {
		span.SetStatus(codes.Error, e.Err.Error())
	}
}

var outcomes = []struct {
	err  error
	name string
}{
	{anylock.ErrUnavailable, "unavailable"}, {anylock.ErrLocked, "locked"}, {anylock.ErrDenied, "denied"},
	{anylock.ErrInvalid, "invalid"}, {anylock.ErrDeadlock, "deadlock"}, {anylock.ErrClosed, "closed"}, {anylock.ErrLost, "lost"},
}

func outcome(err error) string {
	if err == nil {
		return "acquired"
	}
	for _, o := range outcomes {
		if errors.Is(err, o.err) {
			return o.name
		}
	}
	return "canceled"
}
