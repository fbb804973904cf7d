package transport

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/backend"
)

const timeout = 3 * time.Second

func silence(ctx context.Context) error {
	<-ctx.Done()
	return backend.ErrUnavailable
}

// newHealth returns a health with one request in flight, and the number of its probes.
func newHealth(t *testing.T, probe func(context.Context) error) (*health, *atomic.Int32) {
	probes := new(atomic.Int32)
	h := &health{ctx: t.Context(), timeout: timeout, yield: func() {}, report: func(Outage) {}, probe: func(ctx context.Context) error {
		probes.Add(1)
		return probe(ctx)
	}}
	t.Cleanup(h.stop)
	h.noteSent()
	return h, probes
}

func wantDownAfter(t *testing.T, h *health, d time.Duration, want bool) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if h.down(time.Now()) != want {
		t.Fatalf("down is %t, want %t", !want, want)
	}
}

func TestASilentStoreIsDownJustBeforeTheTimeoutAndUpAtItsFirstAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := newHealth(t, silence)
		wantDownAfter(t, h, timeout*18/20, false)
		wantDownAfter(t, h, timeout/20, true)
		h.noteResult(nil)
		wantDownAfter(t, h, 0, false)
	})
}

func TestOneHungRequestIsNoOutage(t *testing.T) {
	for _, answer := range []error{nil, backend.ErrDenied} {
		synctest.Test(t, func(t *testing.T) {
			h, _ := newHealth(t, func(context.Context) error { return answer })
			for range 40 {
				wantDownAfter(t, h, timeout/10, false)
			}
		})
	}
}

func TestAProbeGetsPastConnectionsThatBrokeTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Int32
		broken.Store(probeTries - 1)
		h, _ := newHealth(t, func(context.Context) error {
			if broken.Add(-1) >= 0 {
				return backend.ErrUnavailable
			}
			return nil
		})
		h.noteResult(backend.ErrUnavailable)
		h.noteEnded()
		wantDownAfter(t, h, timeout, false)
	})
}

func TestAProbeGetsPastAConnectionThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var replaced atomic.Bool
		h, _ := newHealth(t, func(ctx context.Context) error {
			if replaced.Swap(true) {
				return ctx.Err()
			}
			return silence(ctx)
		})
		for range 40 {
			wantDownAfter(t, h, timeout/20, false)
		}
	})
}

func TestAProcessThatIsStarvedOfCPUBlamesNoStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := newHealth(t, silence)
		starvedUntil := time.Now().Add(4 * timeout)
		h.mu.Lock()
		h.yield = func() { time.Sleep(min(timeout/5, time.Until(starvedUntil))) }
		h.mu.Unlock()
		for range 40 {
			wantDownAfter(t, h, timeout/10, false)
		}
		wantDownAfter(t, h, 2*timeout, true)
	})
}

func TestTheVerdictLastsOnlyWhileFailuresConfirmIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, probes := newHealth(t, silence)
		wantDownAfter(t, h, timeout, true)
		for range 10 {
			h.noteResult(backend.ErrUnavailable)
			wantDownAfter(t, h, timeout, true)
		}
		if probes.Load() != 2 {
			t.Errorf("%d probes were sent, want the 2 before the verdict", probes.Load())
		}
		h.noteEnded()
		wantDownAfter(t, h, timeout, false)
	})
}

func TestAStoreThatAnswersIsNotProbed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, probes := newHealth(t, silence)
		for range 100 {
			time.Sleep(timeout / 5)
			h.noteResult(nil)
		}
		h.noteEnded()
		time.Sleep(time.Hour)
		if probes.Load() != 0 {
			t.Errorf("%d probes were sent", probes.Load())
		}
	})
}
