package telemetry_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/memory"
	"github.com/anylock/anylock/telemetry"
)

// open returns a function that sums each metric by one attribute, or a histogram's seconds.
func open(t *testing.T, store *memory.Store, opts ...telemetry.Option) (*anylock.Client, func(by attribute.Key) map[string]float64) {
	reader := metric.NewManualReader()
	observer, err := telemetry.New(append(opts, telemetry.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader))))...)
	if err != nil {
		t.Fatal(err)
	}
	c, _ := anylock.New(store, anylock.WithObserver(observer))
	t.Cleanup(func() { c.Close() })
	return c, func(by attribute.Key) map[string]float64 {
		var data metricdata.ResourceMetrics
		reader.Collect(t.Context(), &data)
		sums := map[string]float64{}
		add := func(name string, attrs attribute.Set, value float64) {
			if v, ok := attrs.Value(by); ok {
				name += " " + v.AsString()
			}
			sums[name] += value
		}
		for _, m := range data.ScopeMetrics[0].Metrics {
			switch d := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range d.DataPoints {
					add(m.Name, p.Attributes, float64(p.Value))
				}
			case metricdata.Histogram[float64]:
				for _, p := range d.DataPoints {
					add(m.Name, p.Attributes, p.Sum)
				}
			}
		}
		return sums
	}
}

func TestEachEventIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, spans, ctx := memory.New(), tracetest.NewSpanRecorder(), t.Context()
		tracers := trace.NewTracerProvider(trace.WithSpanProcessor(spans))
		c, collect := open(t, store, telemetry.WithTracerProvider(tracers))

		lost, _ := c.Lock(ctx, "x", anylock.WithMaxHold(3*time.Second))
		parentCtx, parent := tracers.Tracer("").Start(ctx, "request")
		c.TryLockTimeout(parentCtx, "x", 2*time.Second)
		<-lost.Context().Done()
		go c.Lock(ctx, "x")
		synctest.Wait()
		store.SetDown(true)
		down := time.Now()
		c.Lock(ctx, "y", anylock.LocalFallback())
		fellBack := time.Since(down).Seconds()
		time.Sleep(5 * time.Second)

		got := collect("outcome")
		if got["anylock.renewal.failures"] < 1 {
			t.Errorf("no renewal failed: %v", got)
		}
		delete(got, "anylock.renewal.failures")
		if want := map[string]float64{
			"anylock.acquires acquired": 2, "anylock.acquires locked": 1, "anylock.wait.duration acquired": fellBack, "anylock.wait.duration locked": 2,
			"anylock.hold.duration": 3, "anylock.held": 1, "anylock.waiting": 1, "anylock.losses": 1, "anylock.fallbacks": 1,
			"anylock.outages": 1, "anylock.store.down": 1,
		}; !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		if s := spans.Ended()[1]; s.Name() != "anylock.acquire" || s.EndTime().Sub(s.StartTime()) != 2*time.Second || !s.Parent().Equal(parent.SpanContext()) {
			t.Errorf("the span %s lasted %v under %v", s.Name(), s.EndTime().Sub(s.StartTime()), s.Parent())
		}
	})
}

func TestAnOutageEndsWhenTheStoreIsBackOrTheClientCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		c, collect := open(t, store)
		for i, end := range []func(){func() { store.SetDown(false) }, func() { c.Close() }} {
			store.SetDown(true)
			c.TryLockTimeout(t.Context(), "x", 5*time.Second)
			during := collect("")
			end()
			time.Sleep(2 * time.Second)
			if after := collect(""); during["anylock.store.down"] != 1 || after["anylock.store.down"] != 0 || after["anylock.outages"] != float64(i+1) {
				t.Errorf("outage %d gave %v, and then %v", i+1, during, after)
			}
		}
	})
}

func TestOnceIsCountedByOutcome(t *testing.T) {
	c, collect := open(t, memory.New())
	for _, key := range []string{"a", "a", "a", "large", "failing"} {
		c.Once(t.Context(), key, time.Hour, func(context.Context) ([]byte, error) {
			return map[string][]byte{"large": make([]byte, 1<<20)}[key], map[string]error{"failing": io.EOF}[key]
		})
	}
	got := collect("outcome")
	maps.DeleteFunc(got, func(name string, _ float64) bool { return !strings.HasPrefix(name, "anylock.once") })
	if want := map[string]float64{"anylock.once ran": 1, "anylock.once replayed": 2, "anylock.once unrecorded": 1, "anylock.once failed": 1}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestNamesCannotFloodTheMetrics(t *testing.T) {
	c, collect := open(t, memory.New(), telemetry.WithGroups(func(name string) string { return name }))
	for i := range 150 {
		c.Lock(t.Context(), fmt.Sprint(i))
	}
	if got := collect("group"); got["anylock.held other"] != 50 || got["anylock.held 99"] != 1 {
		t.Errorf("got %v", got)
	}
}
