package anylock_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/memory"
)

const (
	ttl     = 15 * time.Second
	timeout = 3 * time.Second
)

// A link is one client's way to a memory store. It can go silent, and shift the
// store's sequence numbers.
type link struct {
	backend.Conn
	silent   atomic.Bool
	resets   atomic.Int64 // how many requests are to fail at once
	requests atomic.Int64
	latency  time.Duration
	shift    int64
}

// pass loses a request that is sent while the link is silent.
func (l *link) pass(ctx context.Context, call func() error) error {
	if l.requests.Add(1); l.silent.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	if l.resets.Load() > 0 && l.resets.Add(-1) >= 0 {
		return errors.New("connection reset")
	}
	time.Sleep(l.latency)
	return call()
}

func (l *link) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return l.pass(ctx, func() error {
		return l.Conn.Acquire(ctx, claims, func(i int, s backend.Standing, err error) {
			s.Seq += l.shift
			report(i, s, err)
		})
	})
}

func (l *link) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return l.pass(ctx, func() error { return l.Conn.Renew(ctx, claims, report) })
}

func (l *link) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return l.pass(ctx, func() error { return l.Conn.Release(ctx, claims, report) })
}

func (l *link) Ping(ctx context.Context) error {
	return l.pass(ctx, func() error { return l.Conn.Ping(ctx) })
}

func (l *link) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (held bool, err error) {
	err = l.pass(ctx, func() (err error) {
		held, err = l.Conn.Remember(ctx, cl, result, keep)
		return err
	})
	return held, err
}

func connect(t *testing.T, store *memory.Store, opts ...anylock.ClientOption) (*anylock.Client, *link) {
	l := &link{}
	c, err := anylock.New(backend.Func(func(s backend.Settings) (_ backend.Conn, err error) {
		l.Conn, err = store.Connect(s)
		return l, err
	}), opts...)
	is(t, err, nil)
	t.Cleanup(func() { c.Close() })
	return c, l
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func lock(t *testing.T, c *anylock.Client, name string, opts ...anylock.Option) *anylock.Lease {
	t.Helper()
	lease, err := c.Lock(t.Context(), name, opts...)
	is(t, err, nil)
	return lease
}

func takes(t *testing.T, least, most time.Duration, what string, do func()) {
	t.Helper()
	start := time.Now()
	if do(); time.Since(start) < least || time.Since(start) > most {
		t.Errorf("%s took %v, want from %v to %v", what, time.Since(start), least, most)
	}
}
