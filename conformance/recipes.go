package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/election"
)

func gives(result []byte, err error) func(context.Context) ([]byte, error) {
	return func(context.Context) ([]byte, error) { return result, err }
}

func (t *trial) once(c *anylock.Client, key string, keep time.Duration, offered, want []byte, wantRan bool) {
	got, ran, err := c.Once(t.ctx, key, keep, gives(offered, nil))
	t.ok(err)
	t.expect(ran == wantRan && bytes.Equal(got, want), "Once(%q) gave %.20q and ran %t, want %.20q and %t", key, got, ran, want, wantRan)
}

func onceRunsOnce(t *trial) {
	clients := t.openSeveral(3)
	t.lock(clients[0], "order") // keys are apart from lock names
	var runs, rans atomic.Int64
	t.together(12, func(i int) {
		result, ran, err := clients[i%3].Once(t.ctx, "order", longTTL, func(context.Context) ([]byte, error) {
			time.Sleep(50 * time.Millisecond)
			return fmt.Append(nil, runs.Add(1)), nil
		})
		t.ok(err)
		t.expect(string(result) == "1", "a duplicate got the result of run %s", result)
		if ran {
			rans.Add(1)
		}
	})
	t.expect(runs.Load() == 1 && rans.Load() == 1, "the function ran %d times, and %d calls said so", runs.Load(), rans.Load())

	largest := bytes.Repeat([]byte("\x00\xff'\\"), 16<<10)
	for key, result := range map[string][]byte{"empty": nil, "{a/b} \x00": largest} {
		t.once(clients[0], key, longTTL, result, result, true)
		t.once(clients[1], key, longTTL, []byte("other"), result, false)
	}
	t.ok(clients[0].Close()) // a record outlives its client
	t.once(clients[2], "empty", longTTL, []byte("other"), nil, false)
	for s, err := range clients[2].List(t.ctx, "") {
		t.errorf("a record shows as the lock %q (%v)", s.Name, err)
	}
}

func onceRecordsOnlySuccess(t *trial) {
	a := t.open()
	_, ran, err := a.Once(t.ctx, "k", longTTL, gives(nil, errWork))
	t.is(err, errWork, "Once")
	t.expect(ran, "Once did not say that it ran")

	oversized := make([]byte, 64<<10+1)
	result, ran, err := a.Once(t.ctx, "k", longTTL, gives(oversized, nil))
	t.is(err, anylock.ErrUnrecorded, "Once with an oversized result")
	t.expect(ran && len(result) == len(oversized), "Once dropped a result that it could not record")
	t.once(a, "k", longTTL, []byte("ok"), []byte("ok"), true)
}

func onceForgetsAfterKeep(t *trial) {
	const keep = time.Second
	a := t.open()
	start := time.Now()
	t.once(a, "never asked again", keep, nil, nil, true)
	t.once(a, "k", keep, nil, nil, true)
	t.eventually(keep+4*slack, func() error {
		_, ran, err := a.Once(t.ctx, "k", keep, gives(nil, nil))
		if t.ok(err); !ran {
			return errors.New("the record is still there")
		}
		return nil
	})
	t.expect(time.Since(start) >= keep, "a record to be kept for %v went after %v", keep, time.Since(start))
	t.clean(a)
}

func onceNeedsTheLock(t *trial) {
	a, b := t.openFragile(anylock.WithDefaultTTL(shortTTL)), t.open()
	result, ran, err := a.Once(t.ctx, "k", longTTL, func(context.Context) ([]byte, error) {
		a.cut()
		t.once(b, "k", longTTL, []byte("b"), []byte("b"), true)
		a.heal()
		return []byte("a"), nil
	})
	t.is(err, anylock.ErrUnrecorded, "Once that lost its lock")
	t.expect(ran && string(result) == "a", "Once dropped a result that it could not record")
	t.once(b, "k", longTTL, nil, []byte("b"), false)
}

func doAllCannotDeadlock(t *trial) {
	clients := t.openSeveral(3)
	var inside [4]atomic.Int64
	t.together(6, func(i int) {
		for range 8 {
			picked := rand.Perm(len(inside))[:3]
			names := []string{fmt.Sprint(picked[0]), fmt.Sprint(picked[1]), fmt.Sprint(picked[2]), fmt.Sprint(picked[0])}
			t.ok(anylock.DoAll(t.within(2*slack), clients[i%3], names, func(context.Context) error {
				for _, n := range picked {
					t.expect(inside[n].Add(1) == 1, "two holders at once")
					defer inside[n].Add(-1)
				}
				time.Sleep(time.Millisecond)
				return nil
			}))
		}
	})
}

func doAllIsAllOrNothing(t *trial) {
	a, b := t.openShort(), t.open()
	names := []string{"c", "a", "b"}
	held := t.lock(b, "c")
	t.is(anylock.DoAll(t.ctx, a, names, func(context.Context) error { return errWork }, anylock.WithWait(0)), anylock.ErrLocked, "DoAll")
	t.free(b, "a")
	t.free(b, "b")
	t.unlock(b, held)

	t.is(anylock.DoAll(t.ctx, a, names, func(ctx context.Context) error {
		lease, _ := anylock.FromContext(ctx, "a")
		t.ok(b.ForceUnlock(t.ctx, "a", t.queue(b, "a", 1, 0).Holders[0].ID))
		t.is(t.ends(ctx, lease.TTL()), anylock.ErrLost, "the function's context")
		return nil
	}), anylock.ErrLost, "DoAll")
	t.clean(b)
}

// observe returns a function that waits until the election shows a value.
func (t *trial) observe(e *election.Election) func(value string) election.Leader {
	seen := make(chan election.Leader, 100)
	t.workers.Go(func() {
		for leader, err := range e.Observe(t.ctx) {
			t.ok(err)
			seen <- leader
		}
	})
	return func(value string) election.Leader {
		for limit := t.within(shortTTL + t.store.Lateness + 2*slack); ; {
			select {
			case leader := <-seen:
				if string(leader.Value) == value {
					return leader
				}
			case <-limit.Done():
				t.fatalf("Observe never showed the leader %q", value)
			}
		}
	}
}

func electionHasOneLeader(t *trial) {
	a, b := election.New(t.open(), "boss"), election.New(t.open(), "boss")
	shows := t.observe(b)
	t.expect(shows("").Token == 0, "nobody leads, yet there is a token")

	term, err := a.Campaign(t.ctx, []byte("a"))
	t.ok(err)
	t.expect(shows("a").Token == term.Token(), "the leader's token is not its term's")
	_, err = a.Campaign(t.within(200*time.Millisecond), []byte("a again"))
	t.is(err, context.DeadlineExceeded, "a second campaign")

	t.workers.Go(func() {
		t.is(b.Run(t.ctx, []byte("b"), func(ctx context.Context) error {
			t.expect(term.Context().Err() != nil, "two leaders at once")
			<-ctx.Done()
			return ctx.Err()
		}), context.Canceled, "Run")
	})
	t.ok(term.Proclaim(t.ctx, []byte("a moved")))
	t.expect(shows("a moved").Token == term.Token(), "Proclaim changed the token")
	t.ok(term.Resign(t.ctx))
	t.expect(shows("b").Token > term.Token(), "a later term's token is not higher")
	t.is(term.Proclaim(t.ctx, []byte("late")), anylock.ErrNotHeld, "Proclaim after Resign")
}

func electionSurvivesACut(t *trial) {
	a := t.openFragile(anylock.WithDefaultTTL(shortTTL), anylock.WithTimeout(quick))
	ours := election.New(a.Client, "boss")
	shows := t.observe(ours)
	var leading atomic.Pointer[context.Context]
	t.workers.Go(func() {
		_ = ours.Run(t.ctx, []byte("a"), func(ctx context.Context) error {
			leading.Store(&ctx)
			<-ctx.Done()
			return ctx.Err()
		})
	})
	shows("a")
	t.eventually(slack, func() error {
		if leading.Load() == nil {
			return errors.New("the leader's function has not begun")
		}
		return nil
	})
	a.cut()
	term, err := election.New(t.open(), "boss").Campaign(t.within(shortTTL+t.store.Lateness+2*slack), []byte("b"))
	t.ok(err)
	t.is(anylock.Check(*leading.Load()), anylock.ErrLost, "the first term, once another leads,")
	a.heal()
	shows("b")
	t.ok(term.Resign(t.ctx))
	shows("a")
}

func localFallback(t *trial) {
	a := t.openFragile(anylock.WithTimeout(quick), anylock.WithDefaultTTL(shortTTL))
	fallback := anylock.LocalFallback()
	a.cut()
	local := t.lock(a.Client, "x", fallback)
	t.expect(local.Local() && local.Token() == 0, "in an outage the lease is local: %t, with token %d", local.Local(), local.Token())
	t.busy(a.Client, "x", fallback)
	_, err := a.TryLock(t.ctx, "y")
	t.is(err, anylock.ErrUnavailable, "TryLock without the option")
	t.unlock(a.Client, local)

	a.heal()
	t.eventually(shortTTL+t.store.Lateness+2*slack, func() error {
		lease := t.lock(a.Client, "x", fallback)
		if _ = a.Unlock(t.ctx, lease); lease.Local() || lease.Token() == 0 {
			return errors.New("leases are still local")
		}
		return nil
	})
}
