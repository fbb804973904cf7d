package anylock_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/memory"
)

func liveBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAReleasedLockKeepsNoMemory(t *testing.T) {
	const names = 20_000
	c, _ := connect(t, memory.New())
	before := liveBytes()
	for i := range names {
		is(t, c.Unlock(t.Context(), lock(t, c, strconv.Itoa(i))), nil)
	}
	if each := (liveBytes() - before) / names; each > 16 {
		t.Errorf("each name kept %d bytes", each)
	}
}

func TestAHungRequestHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		link.hangs.Store(1)
		go c.TryLock(t.Context(), "hung")
		synctest.Wait()
		takes(t, 0, 100*time.Millisecond, "another Lock", func() { lock(t, c, "x", anylock.Fair()) })
	})
}

func TestASilentPartOfAStoreFailsNoCallOnTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connectBy(t, &link{latency: time.Millisecond, silentPart: func(name string) bool { return strings.HasSuffix(name, "0") }}, memory.New())
		var failed atomic.Int64
		together(3000, func(i int) {
			time.Sleep(time.Duration(i) * 10 * time.Millisecond)
			lease, err := c.TryLock(t.Context(), strconv.Itoa(i))
			if err == nil {
				err = c.Unlock(t.Context(), lease)
			}
			if err != nil && i%10 != 0 {
				failed.Add(1)
			}
		})
		if failed.Load() > 0 {
			t.Errorf("%d calls failed on the healthy part", failed.Load())
		}
	})
}

func TestABurstIsServedOverASlowLink(t *testing.T) {
	for _, burst := range []struct {
		link    *link
		callers int
		name    func(int) string
	}{
		{&link{latency: 30 * time.Millisecond}, 10_000, strconv.Itoa},
		{&link{latency: 40 * time.Millisecond}, 2000, func(int) string { return "x" }},
		{&link{latency: 5 * time.Millisecond, oneClaimPerName: true}, 1000, func(int) string { return "x" }},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := connectBy(t, burst.link, memory.New())
			takes(t, 0, time.Second, "the burst", func() {
				together(burst.callers, func(i int) {
					if _, err := c.TryLock(t.Context(), burst.name(i), anylock.Shared()); err != nil {
						t.Error(err)
					}
				})
			})
		})
	}
}

// offer starts calls at a steady rate for some seconds, each with a deadline of 500 ms. It returns how
// many a second succeeded after a warm-up, and how many failed without saying ErrOverloaded.
func offer(t *testing.T, perSecond int, call func(ctx context.Context, i int) error) (served, unexplained int64) {
	const warmUp, measured = 2, 6
	var calls sync.WaitGroup
	var successes, others atomic.Int64
	for i := range perSecond * (warmUp + measured) {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
			defer cancel()
			if err := call(ctx, i); err == nil && i >= perSecond*warmUp {
				successes.Add(1)
			} else if err != nil && !errors.Is(err, anylock.ErrOverloaded) {
				others.Add(1)
			}
		})
		time.Sleep(time.Second / time.Duration(perSecond))
	}
	calls.Wait()
	return successes.Load() / measured, others.Load()
}

func TestOverloadCostsOnlyTheExcess(t *testing.T) {
	const latency = 100 * time.Millisecond
	pair := func(c *anylock.Client, ctx context.Context, name string) error {
		return anylock.Do(ctx, c, name, func(context.Context) error { return nil }, anylock.Shared())
	}
	for name, load := range map[string]struct {
		connections, capacity int
		call                  func(c *anylock.Client, ctx context.Context, i int) error
	}{
		// A batch of acquires takes one request and its releases up to two, since the first need not wait for the rest.
		"a store that takes two requests at once": {2, 20 * backend.MaxBatch / 3, func(c *anylock.Client, ctx context.Context, i int) error { return pair(c, ctx, strconv.Itoa(i)) }},
		"readers of one name":                     {100, 160, func(c *anylock.Client, ctx context.Context, _ int) error { return pair(c, ctx, "x") }},
		"duplicates of Once": {100, 320, func(c *anylock.Client, ctx context.Context, _ int) error {
			_, _, err := c.Once(ctx, "done", time.Hour, noResult)
			return err
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := connectBy(t, &link{latency: latency, oneClaimPerName: true, connections: make(chan struct{}, load.connections)}, memory.New())
			c.Once(t.Context(), "done", time.Hour, noResult)
			served, unexplained := offer(t, 3*load.capacity, func(ctx context.Context, i int) error { return load.call(c, ctx, i) })
			// A few calls are sent in good time, and then wait in the store.
			if served < int64(load.capacity)*8/10 || unexplained > int64(load.capacity) {
				t.Errorf("%s: %d calls a second were served, of a capacity of %d, and %d failures did not say why", name, served, load.capacity, unexplained)
			}
		})
	}
}

func TestACallThatWasNeverSentSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &link{latency: 500 * time.Millisecond, oneClaimPerName: true}
		c := connectBy(t, l, memory.New())
		var granted atomic.Int64
		takes(t, 0, timeout, "the calls", func() {
			together(1000, func(int) {
				if _, err := c.TryLock(t.Context(), "x", anylock.Shared()); err == nil {
					granted.Add(1)
				} else if !errors.Is(err, anylock.ErrOverloaded) || !errors.Is(err, anylock.ErrUnavailable) {
					t.Error(err)
				}
			})
		})
		if time.Sleep(ttl); granted.Load() == 1000 || l.count("Release") > 0 {
			t.Errorf("%d calls were granted, and the others cost %d releases", granted.Load(), l.count("Release"))
		}
	})
}

func TestAHotNameIsServedThoughItsOldestCallersGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connectBy(t, &link{latency: 40 * time.Millisecond}, memory.New())
		served, _ := offer(t, 500, func(ctx context.Context, _ int) error {
			return anylock.Do(ctx, c, "x", func(context.Context) error {
				time.Sleep(5 * time.Millisecond)
				return nil
			})
		})
		if served < 25 { // A turn of three holders takes 95 ms.
			t.Errorf("%d calls a second were served", served)
		}
	})
}

func TestReadsStarveNoRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connectBy(t, &link{latency: 20 * time.Millisecond, connections: make(chan struct{}, 4)}, memory.New())
		c.Once(t.Context(), "done", time.Hour, noResult)
		held, end := lock(t, c, "x"), time.Now().Add(2*ttl)
		together(4000, func(int) {
			for time.Now().Before(end) {
				c.Once(t.Context(), "done", time.Hour, noResult, anylock.WithWait(0))
			}
		})
		is(t, held.Err(), nil)
	})
}

func TestUnlockGoesAheadOfAnOutagesRemovals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &link{latency: 20 * time.Millisecond, sessions: true}
		c := connectBy(t, l, memory.New(), anylock.WithDefaultTTL(time.Hour))
		held := lock(t, c, "held")
		l.resets.Store(1 << 30)
		offer(t, 2000, func(ctx context.Context, i int) error {
			_, err := c.TryLock(ctx, strconv.Itoa(i))
			return err
		})
		l.resets.Store(0)
		takes(t, 0, 3*l.latency, "Unlock", func() { is(t, c.Unlock(t.Context(), held), nil) })
	})
}

func TestClaimsWithDifferentTTLsAreRenewedTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		for i := range 3000 {
			lock(t, c, strconv.Itoa(i), anylock.WithTTL(4*time.Second+time.Duration(i)*time.Millisecond))
		}
		if time.Sleep(4 * time.Second); link.count("Renew") > 40 {
			t.Errorf("3000 locks made %d requests in 4 s", link.count("Renew"))
		}
	})
}

func TestPollIsTheLeastTimeBetweenChecks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		a, _ := connect(t, store)
		b, link := connect(t, store)
		link.onStanding = func(s *backend.Standing) { s.Wait, s.Poll = nil, 5*time.Second }
		lock(t, a, "x")
		if b.TryLockTimeout(t.Context(), "x", time.Minute); link.count("Check") != 12 {
			t.Errorf("a minute's wait made %d checks", link.count("Check"))
		}
	})
}

func TestAPollingQueueKeepsMoving(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, end := memory.New(), time.Now().Add(20*time.Second)
		var grants atomic.Int64
		together(40, func(int) {
			c := connectBy(t, &link{latency: time.Millisecond, onStanding: func(s *backend.Standing) { s.Wait = nil }}, store)
			for time.Now().Before(end) {
				c.Unlock(t.Context(), lock(t, c, "x"))
				grants.Add(1)
			}
		})
		if perSecond := grants.Load() / 20; perSecond < 200 {
			t.Errorf("40 clients had %d grants a second", perSecond)
		}
	})
}

func TestARefusedReleaseIsRepeatedRarely(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &link{sessions: true}
		c := connectBy(t, l, memory.New())
		held := lock(t, c, "x")
		l.denied.Store(true)
		is(t, c.Unlock(t.Context(), held), anylock.ErrDenied)
		if time.Sleep(time.Hour); l.count("Release") > 20 || l.count("Release") < 5 {
			t.Errorf("it was sent %d times in an hour", l.count("Release"))
		}
	})
}

func TestCallsThatTimeOutTogetherDoNotEachReachTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		link.silent.Store(true)
		for range 200 {
			go c.Ping(t.Context())
			time.Sleep(10 * time.Microsecond)
		}
		if time.Sleep(2 * timeout); link.count("Ping") > 64 {
			t.Errorf("200 calls made %d requests to a silent store", link.count("Ping"))
		}
	})
}

func TestRequestsThatHangForALongTimeoutLeaveRoomForRenewals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const longTTL = 30 * time.Second
		c, l := connect(t, memory.New(), anylock.WithDefaultTTL(longTTL), anylock.WithTimeout(longTTL))
		leases := make([]*anylock.Lease, 5000)
		for i := range leases {
			leases[i] = lock(t, c, strconv.Itoa(i))
		}
		time.Sleep(longTTL / 5)
		l.silent.Store(true)
		time.Sleep(longTTL * 4 / 10)
		l.silent.Store(false)
		time.Sleep(longTTL)
		for _, lease := range leases {
			is(t, lease.Err(), nil)
		}
	})
}
