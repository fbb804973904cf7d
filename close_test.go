package anylock_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/memory"
)

// doFor starts a function that ignores its context. The channel gets Do's error.
func doFor(d time.Duration, c *anylock.Client, name string) <-chan error {
	done := make(chan error, 1)
	go func() {
		done <- anylock.Do(context.Background(), c, name, func(context.Context) error {
			time.Sleep(d)
			return nil
		})
	}()
	synctest.Wait()
	return done
}

func TestCloseLeavesTheLockOfRunningWorkToExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		a, _ := connect(t, store)
		b, _ := connect(t, store)
		stuck, alsoStuck, quick := doFor(time.Hour, a, "stuck"), doFor(time.Hour, a, "also stuck"), doFor(time.Second, a, "quick")
		lock(t, a, "idle")
		var err error
		takes(t, timeout, timeout, "Close", func() { err = a.Close() })
		is(t, err, anylock.ErrLost)
		if text := err.Error(); !strings.Contains(text, `"stuck"`) || !strings.Contains(text, `"also stuck"`) || strings.Contains(text, "quick") {
			t.Errorf("Close gave: %v", err)
		}
		takes(t, 0, 0, "the grant of the other locks", func() { lock(t, b, "quick"); lock(t, b, "idle") })
		takes(t, ttl-timeout, ttl, "the next grant", func() { lock(t, b, "stuck") })
		is(t, <-quick, nil)
		is(t, <-stuck, anylock.ErrLost)
		is(t, <-alsoStuck, anylock.ErrLost)
	})
}

func TestCloseDoesNotEndTheSessionOfRunningWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &link{sessions: true}
		c := connectBy(t, l, memory.New())
		done := doFor(time.Hour, c, "x")
		is(t, c.Close(), anylock.ErrLost)
		if time.Sleep(ttl - time.Millisecond); l.count("Close") != 0 {
			t.Error("the driver was closed before the claim had expired")
		}
		if <-done; l.count("Close") != 1 {
			t.Error("the driver was never closed")
		}
	})
}

func TestCloseReleasesManyLocksOverASlowLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const locks = 10_000
		store := memory.New()
		a := connectBy(t, &link{latency: 40 * time.Millisecond}, store)
		b, _ := connect(t, store)
		together(locks, func(i int) { lock(t, a, strconv.Itoa(i)) })
		is(t, a.Close(), nil)
		for status, err := range b.List(t.Context(), "") {
			t.Fatalf("%q is still held (%v)", status.Name, err)
		}
	})
}

func TestCloseGetsPastABrokenConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		lock(t, c, "x")
		link.resets.Store(1)
		is(t, c.Close(), nil)
	})
}

func TestShutdownWaitsForHoldersAndRefusesOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := connect(t, memory.New())
		ctx, held := t.Context(), lock(t, c, "x")
		working, waiting := doFor(time.Minute, c, "work"), doFor(0, c, "x")
		done := make(chan error, 1)
		go func() { done <- c.Shutdown(ctx) }()
		takes(t, 0, 0, "the end of a wait", func() { is(t, <-waiting, anylock.ErrClosed) })
		_, err := c.TryLock(ctx, "y")
		is(t, err, anylock.ErrClosed)
		is(t, c.Ping(ctx), anylock.ErrClosed)

		is(t, <-working, nil)
		time.Sleep(time.Hour)
		is(t, held.Err(), nil)
		is(t, held.SetValue(ctx, []byte("still mine")), nil)
		is(t, anylock.Do(held.Context(), c, "x", anylock.Check), nil)
		if len(done) > 0 {
			t.Fatal("Shutdown did not wait for the lease")
		}
		is(t, c.Unlock(ctx, held), nil)
		takes(t, 0, 0, "the rest of Shutdown", func() { is(t, <-done, nil) })
	})
}

func TestShutdownLetsOnceRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		a, _ := connect(t, store)
		b, _ := connect(t, store)
		go a.Once(t.Context(), "k", time.Hour, func(ctx context.Context) ([]byte, error) {
			time.Sleep(time.Minute)
			return []byte("first"), ctx.Err()
		})
		synctest.Wait()
		takes(t, time.Minute, time.Minute, "Shutdown", func() { is(t, a.Shutdown(t.Context()), nil) })
		_, _, err := b.Once(t.Context(), "k", time.Hour, func(context.Context) ([]byte, error) { return nil, errors.New("ran twice") })
		is(t, err, nil)
	})
}

func TestShutdownClosesWhenItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		a, _ := connect(t, store)
		b, _ := connect(t, store)
		held := lock(t, a, "x")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		takes(t, time.Minute, time.Minute, "Shutdown", func() { is(t, a.Shutdown(ctx), context.DeadlineExceeded) })
		is(t, held.Err(), anylock.ErrClosed)
		takes(t, 0, 0, "the next grant", func() { lock(t, b, "x") })
	})
}

func TestShutdownDoesNotWaitForALostLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		c, _ := connect(t, store)
		lock(t, c, "x")
		store.Lose("x")
		takes(t, 0, ttl/4, "Shutdown", func() { is(t, c.Shutdown(t.Context()), nil) })
	})
}

func TestShutdownLeavesAnOverdueHolderItsTimeToStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := connect(t, memory.New())
		lock(t, c, "x", anylock.WithMaxHold(time.Second))
		takes(t, time.Second+ttl, time.Second+ttl, "Shutdown", func() { is(t, c.Shutdown(t.Context()), nil) })
	})
}

func TestShutdownUnderItsOwnLeaseIsADeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := connect(t, memory.New())
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		is(t, anylock.Do(ctx, c, "x", c.Shutdown), anylock.ErrDeadlock)
		lock(t, c, "x")
	})
}

func TestShutdownSaysThatCloseOvertookIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := connect(t, memory.New())
		lock(t, c, "x")
		time.AfterFunc(time.Second, func() { c.Close() })
		is(t, c.Shutdown(t.Context()), anylock.ErrClosed)
	})
}

func TestEachOfSeveralShutdownsWaitsForTheClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &link{latency: time.Second}
		c := connectBy(t, l, memory.New())
		lease := lock(t, c, "x")
		time.AfterFunc(time.Second, func() { c.Unlock(t.Context(), lease) })
		together(3, func(int) {
			if err := c.Shutdown(t.Context()); err != nil || l.count("Close") != 1 {
				t.Errorf("Shutdown gave %v after %d closes of the driver", err, l.count("Close"))
			}
		})
	})
}

func TestASecondCloseDoesNotWaitForTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := connect(t, memory.New())
		go anylock.Do(t.Context(), c, "x", func(ctx context.Context) error {
			<-ctx.Done()
			return c.Close()
		})
		synctest.Wait()
		is(t, c.Close(), nil)
	})
}

func TestShutdownDoesNotWaitForItsOwnFunctionAfterALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		c, _ := connect(t, store)
		is(t, anylock.Do(t.Context(), c, "x", func(ctx context.Context) error {
			store.Lose("x")
			<-ctx.Done()
			grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Hour)
			defer cancel()
			is(t, c.Shutdown(grace), anylock.ErrDeadlock)
			return nil
		}), anylock.ErrLost)
	})
}
