package anylock_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/memory"
)

// A fakeLocker grants a lease that no client made.
type fakeLocker struct {
	anylock.Locker
	lease *anylock.Lease
}

func (f fakeLocker) Lock(context.Context, string, ...anylock.Option) (*anylock.Lease, error) {
	return f.lease, nil
}

func TestDoRefusesALeaseThatNoClientGranted(t *testing.T) {
	for _, lease := range []*anylock.Lease{nil, {}} {
		is(t, anylock.Do(t.Context(), fakeLocker{lease: lease}, "x", anylock.Check), anylock.ErrInvalid)
	}
}

func TestDoAllReleasesTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		var names []string
		for i := range 40 {
			names = append(names, strconv.Itoa(i))
		}
		takes(t, timeout, timeout, "DoAll on a store that goes silent", func() {
			is(t, anylock.DoAll(t.Context(), c, names, func(context.Context) error {
				link.silent.Store(true)
				return nil
			}), nil)
		})
	})
}

func noResult(context.Context) ([]byte, error) { return nil, nil }

func TestOnceNamesItselfWhenItsKeyIsBusy(t *testing.T) {
	c, _ := connect(t, memory.New())
	c.Once(t.Context(), "k", time.Hour, func(context.Context) ([]byte, error) {
		_, _, err := c.Once(t.Context(), "k", time.Hour, noResult, anylock.WithWait(0))
		if e, ok := errors.AsType[*anylock.Error](err); !ok || e.Op != "once" || !errors.Is(err, anylock.ErrLocked) {
			t.Errorf("the duplicate gave %v", err)
		}
		return nil, nil
	})
}

func TestOnceIsAsQuickAsTryLockInAKnownOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		link.silent.Store(true)
		is(t, c.Ping(t.Context()), anylock.ErrUnavailable)
		takes(t, 0, 55*time.Millisecond, "Once", func() {
			_, _, err := c.Once(t.Context(), "k", time.Hour, noResult, anylock.WithWait(0))
			is(t, err, anylock.ErrUnavailable)
		})
	})
}

func TestAMemoryStoreCanLoseTheLockOfOnce(t *testing.T) {
	store := memory.New()
	c, _ := connect(t, store)
	_, _, err := c.Once(t.Context(), "k", time.Hour, func(context.Context) ([]byte, error) {
		store.Lose("k")
		return nil, nil
	})
	is(t, err, anylock.ErrUnrecorded)
}

// A serialLocker is a wrapper that is not safe for concurrent use.
type serialLocker struct {
	anylock.Locker
	busy, overlapped atomic.Bool
}

func (s *serialLocker) Unlock(ctx context.Context, lease *anylock.Lease) error {
	if s.busy.Swap(true) {
		s.overlapped.Store(true)
	}
	defer s.busy.Store(false)
	time.Sleep(time.Millisecond)
	return s.Locker.Unlock(ctx, lease)
}

func TestDoAllCallsAnotherLockerOneCallAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := connect(t, memory.New())
		wrapper := &serialLocker{Locker: c}
		is(t, anylock.DoAll(t.Context(), wrapper, []string{"a", "b", "c"}, anylock.Check), nil)
		if wrapper.overlapped.Load() {
			t.Error("calls of Unlock overlapped")
		}
	})
}
