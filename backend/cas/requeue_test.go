package cas_test

import (
	"context"
	"testing"
	"time"

	"github.com/anylock/anylock"
)

// overtake has a far client create the record of "x" with a number below the floor, and a near one
// queue behind it before it can queue again. It returns at that moment, with the outcomes of the two calls to come.
func overtake(t *testing.T, s *table, far *line, call func(*anylock.Client) error) (farGot, nearGot <-chan error) {
	c := far.connect(t)
	is(t, c.Ping(t.Context()), nil)
	begin := func(call func() error) <-chan error {
		outcome := make(chan error, 1)
		go func() { outcome <- call() }()
		return outcome
	}
	farGot = begin(func() error { return call(c) })
	time.Sleep(far.latency * 3 / 4)
	nearGot = begin(func() error {
		_, err := s.connect(t).Lock(t.Context(), "x")
		return err
	})
	time.Sleep(far.latency / 4)
	return farGot, nearGot
}

// raiseFloor returns the table as it was while a client whose clock is ahead held "x".
func raiseFloor(t *testing.T, s *table) *table {
	ahead := (&line{table: s, clockError: skew}).connect(t)
	try(t, ahead, "x", nil)
	held := s.copy()
	is(t, ahead.Close(), nil)
	return held
}

func TestAClaimsFirstPlaceIsNoGrant(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		raiseFloor(t, s)
		far := &line{table: s, latency: 100 * time.Millisecond}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		farGot, nearGot := overtake(t, s, far, func(c *anylock.Client) error {
			_, err := c.Lock(ctx, "x")
			return err
		})
		before := s.copy()
		is(t, <-nearGot, nil)
		far.replica.Store(before)
		is(t, <-farGot, context.DeadlineExceeded)
	})
}

func TestATryThatLosesItsFirstPlaceLeavesNoClaim(t *testing.T) {
	onTable(t, func(t *testing.T, s *table) {
		far := &line{table: s, latency: 100 * time.Millisecond}
		far.replica.Store(raiseFloor(t, s))
		farGot, nearGot := overtake(t, s, far, func(c *anylock.Client) error {
			_, err := c.TryLock(t.Context(), "x")
			return err
		})
		is(t, <-farGot, anylock.ErrLocked)
		start := time.Now()
		if is(t, <-nearGot, nil); time.Since(start) > time.Second {
			t.Errorf("the waiter got the lock after %v", time.Since(start))
		}
	})
}
