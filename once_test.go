package anylock_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/memory"
)

// A recordingLink is a link that is a backend.Recorder.
type recordingLink struct {
	*link
	// afterRemember runs between the store's RememberAll and its answer, which an error replaces.
	afterRemember func() error
}

func (l recordingLink) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return l.pass(ctx, "RecallAll", func() error { return l.Conn.(backend.Recorder).RecallAll(ctx, names, report) })
}

func (l recordingLink) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	return l.pass(ctx, "RememberAll", func() error {
		return l.Conn.(backend.Recorder).RememberAll(ctx, memos, func(i int, r backend.Remembered, err error) {
			if l.afterRemember != nil {
				err = l.afterRemember()
			}
			report(i, r, err)
		})
	})
}

func connectRecording(t *testing.T, store *memory.Store, afterRemember func() error) (*anylock.Client, *link) {
	l := &link{latency: roundTrip, calls: map[string]int{}}
	c, err := anylock.New(backend.Func(func(s backend.Settings) (_ backend.Conn, err error) {
		l.Conn, err = store.Connect(s)
		return recordingLink{l, afterRemember}, err
	}))
	is(t, err, nil)
	t.Cleanup(func() { c.Close() })
	return c, l
}

func receipt(context.Context) ([]byte, error) { return []byte("receipt"), nil }

func once(t *testing.T, c *anylock.Client, key string, wantRan bool) {
	t.Helper()
	if result, ran, err := c.Once(t.Context(), key, time.Hour, receipt); string(result) != "receipt" || ran != wantRan || err != nil {
		t.Errorf("Once gave %q, %t, %v", result, ran, err)
	}
}

func TestOnceTakesThreeRoundTripsAndAReplayOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := connectRecording(t, memory.New(), nil)
		takes(t, 3*roundTrip, 3*roundTrip, "a new key", func() { once(t, c, "k", true) })
		takes(t, roundTrip, roundTrip, "a replay", func() { once(t, c, "k", false) })
	})
}

func TestConcurrentCallsOfOnceShareRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connectRecording(t, memory.New(), nil)
		together(1000, func(i int) { once(t, c, strconv.Itoa(i), true) })
		if n := link.requests.Load(); n > 100 {
			t.Errorf("1000 calls made %d requests", n)
		}
	})
}

func TestOnceSucceedsThoughTheAnswerToItsRecordIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := connectRecording(t, memory.New(), func() error { return errors.New("connection reset") })
		once(t, c, "k", true)
		once(t, c, "k", false)
	})
}

func TestARenewalThatOvertakesTheAnswerToARecordIsNoLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var link *link
		var c *anylock.Client
		c, link = connectRecording(t, memory.New(), func() error {
			time.Sleep(2 * time.Second)
			return nil
		})
		_, _, err := c.Once(t.Context(), "k", time.Hour, func(context.Context) ([]byte, error) {
			time.Sleep(ttl/4 - time.Second)
			return nil, nil
		})
		if is(t, err, nil); link.count("Renew") == 0 {
			t.Error("no renewal was sent, so this proves nothing")
		}
	})
}

func TestADuplicateThatGetsTheLockAfterTheRecordDoesNotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		slow, _ := connectRecording(t, store, nil)
		quick, _ := connect(t, store)
		time.AfterFunc(roundTrip*3/2, func() { once(t, quick, "k", true) }) // between the first look and the acquire
		once(t, slow, "k", false)
	})
}
