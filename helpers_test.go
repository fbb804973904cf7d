package anylock_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/memory"
)

const (
	ttl     = 15 * time.Second
	timeout = 3 * time.Second
)

// A link is one client's way to a memory store, which a test can slow down and break.
type link struct {
	backend.Conn
	silent   atomic.Bool  // requests are lost
	denied   atomic.Bool  // requests are refused
	resets   atomic.Int64 // how many requests are to fail at once
	hangs    atomic.Int64 // how many requests are to be lost
	requests atomic.Int64
	latency  time.Duration

	sessions        bool          // it says that its claims share a session
	oneClaimPerName bool          // it says that it cannot order the claims of a batch
	connections     chan struct{} // if set, a request needs room in it

	// silentPart says which names are on a node that gives Acquire and Release no answer.
	silentPart func(name string) bool
	// onStanding changes an answer to Acquire or Check.
	onStanding func(*backend.Standing)
	// onRenewal runs between the store's renewal of a claim and the answer.
	onRenewal func(backend.Claim)
	// onValue runs before a value reaches the store.
	onValue func([]byte)

	mu    sync.Mutex
	calls map[string]int // by method
}

func takeOne(n *atomic.Int64) bool { return n.Load() > 0 && n.Add(-1) >= 0 }

func (l *link) pass(ctx context.Context, method string, call func() error) error {
	l.requests.Add(1)
	l.note(method)
	if l.connections != nil {
		select {
		case l.connections <- struct{}{}:
			defer func() { <-l.connections }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	switch {
	case l.silent.Load(), takeOne(&l.hangs):
		<-ctx.Done()
		return ctx.Err()
	case takeOne(&l.resets):
		return errors.New("connection reset")
	case l.denied.Load():
		return backend.ErrDenied
	}
	if l.latency > 0 {
		pace.Sleep(ctx, l.latency, nil)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return call()
}

func (l *link) note(method string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls[method]++
}

func (l *link) Info() backend.Info {
	return backend.Info{Name: "link", Sessions: l.sessions, OrdersClaims: !l.oneClaimPerName}
}

func (l *link) Close(context.Context) error {
	l.note("Close")
	return nil
}

func (l *link) Ping(ctx context.Context) error {
	return l.pass(ctx, "Ping", func() error { return l.Conn.Ping(ctx) })
}

func (l *link) Recall(ctx context.Context, name string) (result []byte, found bool, err error) {
	err = l.pass(ctx, "Recall", func() (err error) {
		result, found, err = l.Conn.Recall(ctx, name)
		return err
	})
	return result, found, err
}

// count returns how often a method has been called.
func (l *link) count(method string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls[method]
}

func (l *link) changed(report backend.Report[backend.Standing]) backend.Report[backend.Standing] {
	return func(i int, s backend.Standing, err error) {
		if l.onStanding != nil {
			l.onStanding(&s)
		}
		report(i, s, err)
	}
}

// inParts answers for the names that are not on the silent part, and then waits for those that are.
func inParts[R any](ctx context.Context, l *link, method func(context.Context, []backend.Claim, backend.Report[R]) error, claims []backend.Claim, report backend.Report[R]) error {
	healthy := batch.NewPart[backend.Claim](report)
	for i, cl := range claims {
		if l.silentPart == nil || !l.silentPart(cl.Name) {
			healthy.Add(i, cl)
		}
	}
	if err := method(ctx, healthy.Items, healthy.Report); err != nil || len(healthy.Items) == len(claims) {
		return err
	}
	<-ctx.Done()
	return ctx.Err()
}

func (l *link) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return l.pass(ctx, "Acquire", func() error { return inParts(ctx, l, l.Conn.Acquire, claims, l.changed(report)) })
}

func (l *link) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return l.pass(ctx, "Check", func() error { return l.Conn.Check(ctx, claims, l.changed(report)) })
}

func (l *link) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return l.pass(ctx, "Renew", func() error {
		return l.Conn.Renew(ctx, claims, func(i int, r backend.Renewal, err error) {
			if l.onRenewal != nil {
				l.onRenewal(claims[i])
			}
			report(i, r, err)
		})
	})
}

func (l *link) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return l.pass(ctx, "Release", func() error { return inParts(ctx, l, l.Conn.Release, claims, report) })
}

func (l *link) SetValue(ctx context.Context, cl backend.Claim) (held bool, err error) {
	err = l.pass(ctx, "SetValue", func() (err error) {
		if l.onValue != nil {
			l.onValue(cl.Value)
		}
		held, err = l.Conn.SetValue(ctx, cl)
		return err
	})
	return held, err
}

func (l *link) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (held bool, err error) {
	err = l.pass(ctx, "Remember", func() (err error) {
		held, err = l.Conn.Remember(ctx, cl, result, keep)
		return err
	})
	return held, err
}

func connect(t *testing.T, store *memory.Store, opts ...anylock.ClientOption) (*anylock.Client, *link) {
	l := &link{}
	return connectBy(t, l, store, opts...), l
}

func connectBy(t *testing.T, l *link, store *memory.Store, opts ...anylock.ClientOption) *anylock.Client {
	l.calls = map[string]int{}
	c, err := anylock.New(backend.Func(func(s backend.Settings) (_ backend.Conn, err error) {
		l.Conn, err = store.Connect(s)
		return l, err
	}), opts...)
	is(t, err, nil)
	t.Cleanup(func() { c.Close() })
	return c
}

func together(n int, do func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { do(i) })
	}
	all.Wait()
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

// lockLater starts a Lock. The channel gets its lease, if it is granted.
func lockLater(ctx context.Context, c *anylock.Client, name string, opts ...anylock.Option) <-chan *anylock.Lease {
	granted := make(chan *anylock.Lease, 1)
	go func() {
		if lease, err := c.Lock(ctx, name, opts...); err == nil {
			granted <- lease
		}
	}()
	time.Sleep(time.Microsecond) // on the fake clock, until the call blocks
	return granted
}

func takes(t *testing.T, least, most time.Duration, what string, do func()) {
	t.Helper()
	start := time.Now()
	if do(); time.Since(start) < least || time.Since(start) > most {
		t.Errorf("%s took %v, want from %v to %v", what, time.Since(start), least, most)
	}
}

// waitFor is a Standing.Wait that ends when wake is closed.
func waitFor(wake <-chan struct{}) func(context.Context) (int64, error) {
	return func(ctx context.Context) (int64, error) {
		select {
		case <-wake:
		case <-ctx.Done():
		}
		return 0, nil
	}
}
