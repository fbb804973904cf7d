package cas_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/cas"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/cashooks"
)

func TestTokensRiseThoughTheClockGoesBack(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		var last int64
		for hours := range 3 {
			c := (&line{table: s, clockError: -time.Duration(hours) * time.Hour}).connect(t)
			token := try(t, c, "x", nil).Token()
			if is(t, c.Close(), nil); token <= last || s.names() != 0 {
				t.Errorf("the token %d came after %d, and %d records are left", token, last, s.names())
			}
			last = token
		}
	})
}

func TestTokensRiseAfterARestore(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		ahead := (&line{table: s, clockError: skew}).connect(t)
		is(t, ahead.Unlock(t.Context(), try(t, ahead, "x", nil)), nil)
		backup := s.copy()
		lost := try(t, ahead, "x", nil).Token()
		time.Sleep(2*skew + time.Millisecond)
		if token := try(t, backup.connect(t), "x", nil).Token(); token <= lost {
			t.Errorf("the token %d came after %d", token, lost)
		}
	})
}

func TestATryFindsADeadHoldersLockFreeAfterTheSkew(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		dead := &line{table: s}
		ttl := try(t, dead.connect(t), "x", nil).TTL()
		dead.hungUpTo.Store(1 << 30)
		time.Sleep(ttl + skew - time.Millisecond)
		try(t, s.connect(t), "x", anylock.ErrLocked)
		time.Sleep(time.Millisecond)
		try(t, s.connect(t), "x", nil)
	})
}

func TestASweepRemovesWhatOthersHaveLeft(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		dead := &line{table: s}
		c := dead.connect(t)
		for i, keep := range []time.Duration{time.Hour, time.Hour, time.Hour, time.Hour, 24 * time.Hour} {
			try(t, c, fmt.Sprint(i), nil)
			_, _, err := c.Once(t.Context(), fmt.Sprint(i), keep, func(context.Context) ([]byte, error) { return nil, nil })
			is(t, err, nil)
		}
		dead.hungUpTo.Store(1 << 30)
		_ = c.Close() // It cannot release anything.
		time.Sleep(2 * time.Hour)

		brief := s.connect(t)
		try(t, brief, "x", nil)
		if is(t, brief.Close(), nil); s.names() >= 10 {
			t.Errorf("a process that took one lock left all %d records", s.names())
		}
		time.Sleep(2 * time.Minute)
		try(t, s.connect(t), "x", nil)
		if time.Sleep(10 * time.Second); s.names() != 2 {
			t.Errorf("%d records are left, want a lock and a result", s.names())
		}
	})
}

func TestBriefProcessesSweepEveryPage(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		for i := range 300 {
			c := s.connect(t)
			_, _, err := c.Once(t.Context(), fmt.Sprint(i), 10*time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
			is(t, errors.Join(err, c.Close()), nil)
			time.Sleep(time.Hour)
		}
		if s.names() > 40 {
			t.Errorf("%d records are left, of which 10 are of use", s.names())
		}
	})
}

func TestCloseHandsOverItsSweepAtAnyMoment(t *testing.T) {
	for life := time.Duration(0); life < time.Second; life += 10 * time.Millisecond {
		onTable(t, func(t *testing.T, s *table) {
			c := s.connect(t)
			for i := range 30 {
				_, _, err := c.Once(t.Context(), fmt.Sprint(i), time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
				is(t, err, nil)
			}
			time.Sleep(2 * time.Minute)
			brief := (&line{table: s, latency: 40 * time.Millisecond}).connect(t)
			try(t, brief, "x", nil)
			time.Sleep(life)
			if is(t, brief.Close(), nil); !strings.Contains(fmt.Sprintf("%s", s.copy().records), `"cursor"`) {
				t.Errorf("a client that closed after %v left no cursor", life)
			}
		})
	}
}

func TestLimits(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		c := (&line{table: s, maxNames: 20}).connect(t)
		var last *anylock.Lease
		for i := range 20 {
			last = try(t, c, fmt.Sprint(i), nil, anylock.Shared())
		}
		try(t, c, "more", anylock.ErrInvalid)
		is(t, c.Unlock(t.Context(), last), nil)
		try(t, c, "more", nil)

		value := anylock.WithValue(make([]byte, backend.MaxValue))
		for range 26 {
			try(t, c, "0", nil, anylock.Shared(), value)
		}
		try(t, c, "0", anylock.ErrInvalid, anylock.Shared(), value)
		is(t, try(t, c, "0", nil, anylock.Shared()).SetValue(t.Context(), make([]byte, backend.MaxValue)), anylock.ErrInvalid)
	})
}

func TestTheLargestRecordFits(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		key, waiters, full := strings.Repeat("\xff", 512), s.connect(t), make(chan error, 1000)
		_, _, err := s.connect(t).Once(t.Context(), key, time.Hour, func(context.Context) ([]byte, error) {
			for range cap(full) {
				go func() {
					_, _, err := waiters.Once(t.Context(), key, time.Hour, func(context.Context) ([]byte, error) { return nil, nil }, anylock.Fair())
					full <- err
				}()
			}
			is(t, <-full, anylock.ErrInvalid)
			return make([]byte, backend.MaxResult), nil
		})
		is(t, errors.Join(err, waiters.Close()), nil)
		if s.largest > cas.MaxValue || s.largest < cas.MaxValue*8/10 {
			t.Errorf("the largest record has %d bytes", s.largest)
		}
	})
}

func TestWhatALaterReleaseWritesStillExcludes(t *testing.T) {
	for change, want := range map[[2]string]error{
		{`"anylock":1`, `"anylock":2`}: anylock.ErrInvalid, {`{`, `<`}: anylock.ErrInvalid, {`"beat"`, `"heartbeat":"k","beat"`}: anylock.ErrLocked,
	} {
		onTable(t, func(t *testing.T, s *table) {
			later := &line{table: s}
			try(t, later.connect(t), "x", nil)
			later.hungUpTo.Store(1 << 30)
			s.replace(change[0], change[1])
			c := s.connect(t)
			for range 3 {
				time.Sleep(2 * time.Minute)
				is(t, c.Unlock(t.Context(), try(t, c, "sweeps", nil)), nil)
				try(t, c, "x", want)
			}
		})
	}
}

func TestAHungConnectionIsReplaced(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		l := &line{table: s, latency: time.Millisecond}
		held := try(t, l.connect(t), "x", nil)
		l.hungUpTo.Store(1)
		time.Sleep(3 * held.TTL())
		if is(t, held.Err(), nil); l.opens.Load() != 2 {
			t.Errorf("it connected %d times", l.opens.Load())
		}
	})
}

func TestRoundTrips(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		const latency = 10 * time.Millisecond
		a, b := (&line{table: s, latency: latency}).connect(t), (&line{table: s, latency: latency}).connect(t)
		is(t, errors.Join(a.Ping(t.Context()), b.Ping(t.Context())), nil)
		takes := func(what string, want int, do func()) {
			start := time.Now()
			if do(); time.Since(start) != time.Duration(want)*latency {
				t.Errorf("%s took %v", what, time.Since(start))
			}
		}
		var held *anylock.Lease
		lock := func() { held = try(t, a, "x", nil, anylock.Shared()) }
		unlock := func() { is(t, a.Unlock(t.Context(), held), nil) }
		takes("locking an idle name", 2, lock)
		takes("unlocking", 1, unlock)
		takes("locking it again", 1, lock)
		takes("joining", 3, func() { try(t, b, "x", nil, anylock.Shared()) })
		takes("unlocking after another's write", 3, unlock)
		takes("Once", 4, func() {
			_, _, err := a.Once(t.Context(), "k", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
			is(t, err, nil)
		})
	})
}

func TestAFarClientIsNotStarvedByNearOnes(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		ctx, stop := context.WithCancel(t.Context())
		var near sync.WaitGroup
		defer near.Wait()
		defer stop()
		for range 2 {
			c := (&line{table: s, latency: 2 * time.Millisecond}).connect(t)
			near.Go(func() {
				for ctx.Err() == nil {
					_ = anylock.Do(ctx, c, "x", anylock.Check, anylock.Shared())
				}
			})
		}
		time.Sleep(time.Second)
		far := (&line{table: s, latency: 100 * time.Millisecond}).connect(t)
		held, err := far.TryLockTimeout(t.Context(), "x", 10*time.Second, anylock.Shared())
		is(t, err, nil)
		time.Sleep(2 * held.TTL())
		is(t, far.Unlock(t.Context(), held), nil)
	})
}

func TestAClientOfASlowStoreDoesNotStarveItself(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		c := (&line{table: s, latency: 600 * time.Millisecond}).connect(t, anylock.WithTimeout(10*time.Second))
		is(t, c.Ping(t.Context()), nil)
		var readers sync.WaitGroup
		for range 30 {
			time.Sleep(70 * time.Millisecond)
			readers.Go(func() {
				for range 20 {
					lease, err := c.TryLock(t.Context(), "x", anylock.Shared())
					if err == nil {
						err = c.Unlock(t.Context(), lease)
					}
					if err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		readers.Wait()
	})
}

func TestReleasesDoNotStarveARenewal(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		c := (&line{table: s, latency: 40 * time.Millisecond}).connect(t)
		var releases sync.WaitGroup
		begin := make(chan struct{})
		for i := range 600 {
			lease := try(t, c, fmt.Sprint(i), nil, anylock.WithTTL(time.Hour))
			releases.Go(func() {
				<-begin
				if err := c.Unlock(t.Context(), lease); err != nil {
					t.Error(err)
				}
			})
		}
		held := try(t, c, "x", nil, anylock.WithTTL(time.Second))
		close(begin)
		releases.Wait()
		is(t, held.Err(), nil)
	})
}

func TestAWriteIsNotItsOwnConflictWhenCredentialsExpire(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		l := &line{table: s, latency: time.Millisecond}
		c := l.connect(t)
		held := try(t, c, "x", nil)
		l.expiring.Store(true)
		is(t, c.Unlock(t.Context(), held), anylock.ErrUnavailable) // and not ErrLost, since it was held to the end
		try(t, s.connect(t), "x", nil)
	})
}

// A sluggish machine wakes its goroutines late.
type sluggish struct{ cashooks.Real }

func (m sluggish) Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	m.Real.Sleep(ctx, d, wake)
	time.Sleep(100 * time.Millisecond)
}

func TestARenewalThatWasNeverMadeIsNoSuccess(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		c, err := (&line{table: s, latency: 10 * time.Millisecond}).backend().(cashooks.Backend).ConnectOn(sluggish{}, backend.Settings{})
		is(t, err, nil)
		defer func() { is(t, c.Close(t.Context()), nil) }()
		cl := backend.Claim{Name: "x", Details: backend.Details{ID: "a", Limit: 1, TTL: time.Hour}}
		_, err = batch.One(t.Context(), c.Acquire, cl)
		is(t, err, nil)
		for range 30 {
			go func() { _, _ = batch.One(t.Context(), c.Renew, cl) }()
			time.Sleep(time.Millisecond)
			go func() { _, _ = batch.One(t.Context(), c.Renew, cl) }()
			brief, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
			_, err := batch.One(brief, c.Renew, cl)
			cancel()
			is(t, err, context.DeadlineExceeded)
		}
	})
}

func TestAWaiterThatLeftForgetsTheName(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		holder, l := s.connect(t), &line{table: s}
		held := try(t, holder, "x", nil, anylock.WithTTL(30*time.Second))
		_, err := l.connect(t).TryLockTimeout(t.Context(), "x", time.Second)
		is(t, err, anylock.ErrLocked)
		time.Sleep(time.Second)
		is(t, holder.Unlock(t.Context(), held), nil)
		time.Sleep(10 * time.Second)
		before := l.requests.Load()
		if time.Sleep(time.Hour); l.requests.Load() != before {
			t.Error("it kept the record in memory, to delete it when the holder's claim would have expired")
		}
	})
}

func TestAConfigIsChecked(t *testing.T) {
	_, err := anylock.New(cas.New(cas.Config{Name: "table"}))
	is(t, err, anylock.ErrInvalid)
}
