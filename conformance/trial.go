package conformance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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

func soaking() bool { return os.Getenv("ANYLOCK_SOAK") == "1" }

// A trial is one run of a case. It stands in for testing.T, which Check lacks.
type trial struct {
	ctx       context.Context
	store     Store
	latency   time.Duration // the least round trip of each client's link
	namespace string        // a suffix to the URL's
	watchdog  *time.Timer
	workers   sync.WaitGroup
	journal   journal // of the clients
	faults    journal
	opened    atomic.Int64 // clients

	mu       sync.Mutex
	result   Result
	cleanups []func()
	names    map[*anylock.Client]string
}

func try(ctx context.Context, store Store, group string, c testCase) Result {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	t := &trial{ctx: ctx, store: store, latency: c.latency, namespace: newNamespace(), result: Result{Case: group + "/" + c.name}}
	t.names = map[*anylock.Client]string{}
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
	text := caller() + "at " + clock(time.Now()) + ": " + fmt.Sprintf(format, args...)
	if len(t.result.Failures) == 0 {
		text += t.faults.tail("the last faults were") + t.journal.tail("the clients last logged")
	}
	if len(t.result.Failures) < 10 {
		t.result.Failures = append(t.result.Failures, text)
	}
}

var helpers = []string{"trial.go", "clients.go", "route.go", "namespace.go", "pending.go", "steps.go", "driver.go", "journal.go"}

// caller names the line of the case that is failing.
func caller() string {
	for skip := 2; ; skip++ {
		_, path, line, ok := runtime.Caller(skip)
		if !ok || !strings.Contains(path, "conformance") {
			return ""
		}
		if file := filepath.Base(path); !slices.Contains(helpers, file) {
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
