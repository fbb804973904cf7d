package anylock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/internal/pace"
)

const (
	maxResult = 64 << 10
	minKeep   = 100 * time.Millisecond
	maxKeep   = 366 * 24 * time.Hour
)

// Once runs fn unless a call with the same key has succeeded within keep, which is
// from 100 ms to 366 days. Concurrent duplicates wait, and all get the stored
// result, of at most 64 KiB. ran says whether this call ran fn.
//
// Only success is stored, in one step with a check that the lock is still held.
// After an error or a crash the next caller runs fn, so a crash between fn's
// effect and the record repeats the effect. If fn succeeds but its result cannot
// be stored, Once returns the result, true, and an error matching [ErrUnrecorded].
//
// Keys are like lock names, and separate from them: List and ForceUnlock do not see
// them, so give [WithMaxHold] if fn could hang. opts cannot include Shared, Permits
// or LocalFallback.
func (c *Client) Once(ctx context.Context, key string, keep time.Duration, fn func(context.Context) ([]byte, error), opts ...Option) (result []byte, ran bool, err error) {
	k := newCall(ctx, key, opts)
	k.key = reserved + "o" + key
	if err := c.checkOnce(k, keep, fn); err != nil {
		return nil, false, c.fail("once", key, err)
	}
	// Most duplicates come after the first has finished, and need no lock.
	result, found, err := c.recall(ctx, k.key)
	if found || err != nil && (!errors.Is(err, ErrUnavailable) || k.overdue(time.Now())) {
		return result, false, c.refused(k, c.fail("once", key, err))
	}
	for failures := 1; ; failures++ {
		attempt := *k
		lease, err := c.acquire(&attempt)
		if err != nil {
			return nil, false, err
		}
		result, ran, err = c.onceUnder(ctx, lease, keep, fn)
		if ran || !errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrLost) || k.overdue(time.Now()) {
			return result, ran, err
		}
		pace.Sleep(ctx, pace.Backoff(failures), c.closing)
	}
}

func (c *Client) checkOnce(k *call, keep time.Duration, fn func(context.Context) ([]byte, error)) error {
	switch {
	case fn == nil:
		return invalid("Once needs a function")
	case keep < minKeep || keep > maxKeep:
		return invalid("keep must be from 100ms to 366 days, not %v", keep)
	case k.limit() != 1 || k.fallback:
		return invalid("Once cannot be combined with Shared, Permits or LocalFallback")
	}
	for l := k.outer; l != nil; l = l.outer {
		if l.client() == c && l.hold.claim.Name == k.key && l.Err() == nil {
			return ErrDeadlock
		}
	}
	return errors.Join(checkName(k.name), k.check())
}

// onceUnder does the work of Once under the key's lock, and unlocks it.
func (c *Client) onceUnder(ctx context.Context, lease *Lease, keep time.Duration, fn func(context.Context) ([]byte, error)) (result []byte, ran bool, err error) {
	done := false
	err = runUnder(ctx, c, lease, func(work context.Context) (err error) {
		if result, done, err = c.recall(ctx, lease.hold.claim.Name); done || err != nil {
			return c.fail("once", lease.Name(), err)
		}
		if err := lease.Err(); err != nil {
			return err
		}
		ran = true
		if result, err = fn(work); err != nil {
			return err
		}
		if err := c.record(work, lease.hold.claim, result, keep); err != nil {
			return c.fail("once", lease.Name(), fmt.Errorf("%w: %w", ErrUnrecorded, err))
		}
		done = true
		return nil
	})
	if done { // a loss that came after the record does not matter
		err = nil
	}
	return result, ran, err
}

func (c *Client) recall(ctx context.Context, key string) ([]byte, bool, error) {
	var result []byte
	var found bool
	if err := c.request(ctx, func(ctx context.Context) (err error) {
		result, found, err = c.conn.Recall(ctx, key)
		return err
	}); err != nil {
		return nil, false, err
	}
	return result, found, nil
}

// record stores a result. The work has been done, so it tries for the client's
// timeout even if ctx has ended or the client is closing, and longer until ctx ends.
func (c *Client) record(ctx context.Context, cl *claim, result []byte, keep time.Duration) error {
	if len(result) > maxResult {
		return invalid("a result must be at most %d bytes, not %d", maxResult, len(result))
	}
	request, start := cl.snapshot(), time.Now()
	for failures := 1; ; failures++ {
		attempt, cancel := context.WithTimeout(c.requests, c.timeout)
		held, err := c.conn.Remember(attempt, request, result, wholeMillis(keep))
		cancel()
		if err = c.storeError(err); err == nil && held {
			return nil
		}
		cl.endTurn()
		if err == nil {
			return errRemoved
		}
		if !errors.Is(err, ErrUnavailable) || c.requests.Err() != nil || ctx.Err() != nil && time.Since(start) >= c.timeout {
			return err
		}
		pace.Sleep(c.requests, pace.Backoff(failures), nil)
	}
}
