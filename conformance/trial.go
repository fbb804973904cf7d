package conformance

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock"
)

const (
	// shortTTL is for cases that wait for a TTL to pass, and longTTL for those in
	// which nothing may expire.
	shortTTL = 2 * time.Second
	longTTL  = time.Minute
	// slack is added to every upper bound on time, for a busy machine. It is well
	// under longTTL, so that an expiry cannot pass for a release or a wake-up.
	slack = 5 * time.Second
	// hang is how long a case may take.
	hang = 3 * time.Minute
)

// A trial is one run of a case. It stands in for testing.T, which Check lacks.
type trial struct {
	ctx       context.Context
	store     Store
	namespace string // a suffix to the URL's
	watchdog  *time.Timer
	workers   sync.WaitGroup
	journal   journal

	mu       sync.Mutex
	result   Result
	cleanups []func()
}

func try(ctx context.Context, store Store, group string, c testCase) Result {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	t := &trial{ctx: ctx, store: store, namespace: newNamespace(), result: Result{Case: group + "/" + c.name}}
	t.journal.start = time.Now()
	t.watchdog = time.AfterFunc(hang, func() {
		t.errorf("still running after %v", hang)
		cancel()
	})
	defer t.watchdog.Stop()

	var body sync.WaitGroup
	body.Go(func() {
		t.prepareNamespace()
		c.run(t)
	})
	body.Wait()
	cancel()
	t.workers.Wait()
	for _, cleanup := range slices.Backward(t.cleanups) {
		body.Go(cleanup)
		body.Wait()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.result
}

func (t *trial) cleanup(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cleanups = append(t.cleanups, f)
}

func (t *trial) errorf(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := caller() + fmt.Sprintf(format, args...)
	if len(t.result.Failures) == 0 {
		text += t.journal.tail()
	}
	if len(t.result.Failures) < 10 {
		t.result.Failures = append(t.result.Failures, text)
	}
}

// caller names the line of the case that is failing.
func caller() string {
	for skip := 2; ; skip++ {
		_, path, line, ok := runtime.Caller(skip)
		if !ok || !strings.Contains(path, "conformance") {
			return ""
		}
		if file := filepath.Base(path); file != "trial.go" && file != "clients.go" {
			return fmt.Sprintf("%s:%d: ", file, line)
		}
	}
}

// fatalf ends the calling goroutine.
func (t *trial) fatalf(format string, args ...any) {
	t.errorf(format, args...)
	runtime.Goexit()
}

func (t *trial) failed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.result.Failures) > 0
}

func (t *trial) figure(name string, value float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.result.Figures == nil {
		t.result.Figures = map[string]float64{}
	}
	t.result.Figures[name] = value
}

func (t *trial) ok(err error) {
	if err != nil {
		t.fatalf("%v", err)
	}
}

func (t *trial) is(err, want error, what string) {
	if !errors.Is(err, want) {
		t.fatalf("%s gave %v, want %v", what, err, want)
	}
}

func (t *trial) expect(truth bool, format string, args ...any) {
	if !truth {
		t.fatalf(format, args...)
	}
}

// within returns a context for something that must not take longer than d.
func (t *trial) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.ctx, d)
	t.cleanup(cancel)
	return ctx
}

func (t *trial) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.ctx.Done():
		t.fatalf("%v", t.ctx.Err())
	}
}

// eventually waits for look to find nothing wrong.
func (t *trial) eventually(limit time.Duration, look func() error) {
	start := time.Now()
	for err := look(); err != nil; err = look() {
		t.expect(time.Since(start) < limit, "after %v: %v", limit, err)
		t.sleep(min(2*time.Millisecond+time.Since(start)/8, 200*time.Millisecond))
	}
}

// together runs n goroutines and waits for them.
func (t *trial) together(n int, do func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { do(i) })
	}
	if wg.Wait(); t.failed() {
		runtime.Goexit()
	}
}

func (t *trial) lock(c *anylock.Client, name string, opts ...anylock.Option) *anylock.Lease {
	return t.lockIn(t.ctx, c, name, opts...)
}

func (t *trial) lockIn(ctx context.Context, c *anylock.Client, name string, opts ...anylock.Option) *anylock.Lease {
	ctx, cancel := context.WithTimeout(ctx, 2*slack)
	defer cancel()
	lease, err := c.Lock(ctx, name, opts...)
	t.ok(err)
	return lease
}

func (t *trial) unlock(c *anylock.Client, lease *anylock.Lease) { t.ok(c.Unlock(t.ctx, lease)) }

// busy checks that c cannot have a lock.
func (t *trial) busy(c *anylock.Client, name string, opts ...anylock.Option) {
	_, err := c.TryLock(t.ctx, name, opts...)
	t.is(err, anylock.ErrLocked, fmt.Sprintf("TryLock of %.40q, which is held,", name))
}

// free checks that c can have a lock at once, and returns its token.
func (t *trial) free(c *anylock.Client, name string, opts ...anylock.Option) int64 {
	lease, err := c.TryLock(t.ctx, name, opts...)
	t.ok(err)
	t.unlock(c, lease)
	return lease.Token()
}

// queue waits until a lock has so many holders and waiters.
func (t *trial) queue(c *anylock.Client, name string, holders, waiters int) (s anylock.Status) {
	t.eventually(slack, func() (err error) {
		if s, err = c.Inspect(t.ctx, name); err == nil && (len(s.Holders) != holders || len(s.Waiters) != waiters) {
			err = fmt.Errorf("%q has %d holders and %d waiters, want %d and %d", name, len(s.Holders), len(s.Waiters), holders, waiters)
		}
		return err
	})
	return s
}

// ends waits for a context to end, and returns the cause.
func (t *trial) ends(ctx context.Context, limit time.Duration) error {
	select {
	case <-ctx.Done():
	case <-t.within(limit).Done():
		t.fatalf("a context that should end has not, after %v", limit)
	}
	return context.Cause(ctx)
}

// A pending is a Lock that runs in the background.
type pending struct {
	t     *trial
	done  chan struct{}
	lease *anylock.Lease
	err   error
	at    time.Time
	// overlapped is set if the rival was still valid when Lock returned.
	overlapped bool
}

func (t *trial) begin(c *anylock.Client, name string, opts ...anylock.Option) *pending {
	return t.beginAgainst(nil, c, name, opts...)
}

func (t *trial) beginAgainst(rival *anylock.Lease, c *anylock.Client, name string, opts ...anylock.Option) *pending {
	p := &pending{t: t, done: make(chan struct{})}
	t.workers.Go(func() {
		defer close(p.done)
		p.lease, p.err = c.Lock(t.ctx, name, opts...)
		if p.at = time.Now(); p.err != nil && t.ctx.Err() == nil {
			t.journal.logger().Info("a Lock in the background failed", "error", p.err)
		}
		p.overlapped = p.err == nil && rival != nil && (rival.Context().Err() == nil || rival.Err() == nil)
	})
	return p
}

func (p *pending) returned() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *pending) wait(limit time.Duration) error {
	select {
	case <-p.done:
	case <-p.t.within(limit).Done():
		p.t.fatalf("Lock has not returned after %v", limit)
	}
	return p.err
}

func (p *pending) granted(limit time.Duration) *anylock.Lease {
	p.t.ok(p.wait(limit))
	return p.lease
}

func (p *pending) stillWaits() {
	p.t.sleep(100 * time.Millisecond)
	if p.returned() {
		p.t.fatalf("Lock returned (error: %v) while the lock was held", p.err)
	}
}
