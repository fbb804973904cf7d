package anylock_test

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// An idleDriver grants everything and stores nothing, so what is measured on it is the client.
type idleDriver struct {
	backend.Conn // for the methods that are never called
	seq          atomic.Int64
	renewed      atomic.Int64
}

func (*idleDriver) Info() backend.Info          { return backend.Info{Name: "idle", OrdersClaims: true} }
func (*idleDriver) Close(context.Context) error { return nil }

func reportEach[Q, R any](items []Q, report backend.Report[R], result R) error {
	for i := range items {
		report(i, result, nil)
	}
	return nil
}

func (d *idleDriver) Acquire(_ context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return reportEach(claims, report, backend.Standing{State: backend.Granted, Seq: d.seq.Add(1), NoResult: true})
}

func (d *idleDriver) Renew(_ context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	d.renewed.Add(int64(len(claims)))
	return reportEach(claims, report, backend.Renewal{Alive: true})
}

func (*idleDriver) Release(_ context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return reportEach(claims, report, true)
}

func (*idleDriver) RecallAll(_ context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return reportEach(names, report, backend.Recalled{})
}

func (*idleDriver) RememberAll(_ context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	return reportEach(memos, report, backend.Remembered{Held: true, Released: true})
}

func connectIdle(tb testing.TB, opts ...anylock.ClientOption) (*anylock.Client, *idleDriver) {
	d := &idleDriver{}
	c, err := anylock.New(backend.Func(func(backend.Settings) (backend.Conn, error) { return d, nil }), opts...)
	must(tb, err)
	tb.Cleanup(func() { c.Close() })
	return c, d
}

func must(tb testing.TB, err error) {
	if err != nil {
		tb.Error(err)
	}
}

func pair(ctx context.Context, c *anylock.Client, name string, opts ...anylock.Option) error {
	lease, err := c.Lock(ctx, name, opts...)
	if err != nil {
		return err
	}
	return c.Unlock(ctx, lease)
}

func TestALonePairMakesFewAllocations(t *testing.T) {
	c, _ := connectIdle(t)
	for name, ctx := range map[string]context.Context{"background": context.Background(), "cancellable": t.Context()} {
		if n := testing.AllocsPerRun(1000, func() { must(t, pair(ctx, c, "x")) }); n > 12 {
			t.Errorf("a Lock and its Unlock under a %s context make %v allocations", name, n)
		}
	}
}

func numbered(n int) (names []string) {
	for i := range n {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

func nothing(context.Context) error { return nil }

func BenchmarkLoneCall(b *testing.B) {
	c, _ := connectIdle(b)
	ctx, names := b.Context(), numbered(100)
	for _, call := range []struct {
		name string
		do   func() error
	}{
		{"background", func() error { return pair(context.Background(), c, "x") }},
		{"cancellable", func() error { return pair(ctx, c, "x") }},
		{"shared", func() error { return pair(ctx, c, "x", anylock.Shared()) }},
		{"Do", func() error { return anylock.Do(ctx, c, "x", nothing) }},
		{"DoAll of 100", func() error { return anylock.DoAll(ctx, c, names, nothing) }},
		{"Once", func() error {
			_, _, err := c.Once(ctx, "x", time.Hour, noResult)
			return err
		}},
	} {
		b.Run(call.name, func(b *testing.B) {
			for b.ReportAllocs(); b.Loop(); {
				must(b, call.do())
			}
		})
	}
}

func BenchmarkManyCallers(b *testing.B) {
	for _, names := range []int64{1, 1 << 20} {
		b.Run(strconv.FormatInt(names, 10)+" names", func(b *testing.B) {
			c, _ := connectIdle(b)
			var callers atomic.Int64
			b.ReportAllocs()
			b.SetParallelism(32)
			b.RunParallel(func(pb *testing.PB) {
				for name := strconv.FormatInt(callers.Add(1)%names, 10); pb.Next(); {
					must(b, pair(b.Context(), c, name))
				}
			})
		})
	}
}

// BenchmarkRenewalPause times a call that needs only the client's mutex, while 300,000 locks are
// renewed. An operation is one renewal of them all. The times include those for which the
// runtime or the system did not run the caller.
func BenchmarkRenewalPause(b *testing.B) {
	const held = 300_000
	c, d := connectIdle(b, anylock.WithDefaultTTL(4*time.Second))
	var lease *anylock.Lease
	for _, name := range numbered(held) {
		lease, _ = c.Lock(context.Background(), name)
	}
	var pauses []time.Duration
	for b.Loop() {
		for until := d.renewed.Load() + held; d.renewed.Load() < until; time.Sleep(50 * time.Microsecond) {
			start := time.Now()
			must(b, lease.Err())
			pauses = append(pauses, time.Since(start))
		}
	}
	slices.Sort(pauses)
	b.ReportMetric(pauses[len(pauses)*99/100].Seconds()*1000, "p99-ms")
	b.ReportMetric(pauses[len(pauses)-1].Seconds()*1000, "longest-ms")
}
