package anylock

import (
	"bytes"
	"time"

	"github.com/anylock/anylock/backend"
)

const (
	maxName    = 512
	maxValue   = 4096
	maxPermits = 1_000_000_000
	minTTL     = 100 * time.Millisecond
	maxTTL     = 24 * time.Hour
)

// An Option changes one acquire. A re-entry keeps the outer lease's TTL, value
// and longest hold.
type Option func(*terms)

// terms are what an acquire asks for.
type terms struct {
	ttl      time.Duration // 0 for the client's default
	maxHold  time.Duration // 0 for no limit
	giveUp   time.Time     // zero to wait for ever
	try      bool          // it does not wait at all
	value    []byte
	fair     bool
	shared   bool
	fallback bool
	permits  int   // 0 unless Permits is given
	bad      error // what is wrong with an option
}

// WithTTL sets how long the lock outlives a dead holder, from 100 ms to 24 h.
// A live holder renews it. Stores round it; see [Lease.TTL].
func WithTTL(d time.Duration) Option {
	return func(t *terms) {
		t.ttl = wholeMillis(d)
		t.refuse(checkTTL(d))
	}
}

// WithWait makes Lock and [Do] wait as TryLockTimeout does. 0 is TryLock.
func WithWait(d time.Duration) Option {
	return func(t *terms) { t.limitWait(d) }
}

// WithMaxHold makes the lease lost d after it is granted, however alive its
// holder. The lock is released at Unlock, or one TTL later.
func WithMaxHold(d time.Duration) Option {
	return func(t *terms) {
		if t.maxHold = d; d <= 0 {
			t.refuse(invalid("the longest hold must be positive, not %v", d))
		}
	}
}

// WithValue attaches at most 4 KiB to the claim, for [Client.Inspect] to show.
func WithValue(v []byte) Option {
	v = bytes.Clone(v)
	return func(t *terms) {
		t.value = v
		t.refuse(checkValue(v))
	}
}

// Fair gives the call its own place in the store's queue, so Fair calls are served
// in order of arrival across all clients. Without it, a client queues once for
// all its callers and may pass the lock among them for about 10 ms before the
// next client has its turn, which is much faster.
func Fair() Option {
	return func(t *terms) { t.fair = true }
}

// Shared takes a read lock, which excludes only exclusive holders. It queues
// behind a waiting writer.
func Shared() Option {
	return func(t *terms) { t.shared = true }
}

// Permits takes one permit of a semaphore that admits n holders, where n is from
// 1 to 1,000,000,000. Permits(1) is a plain exclusive lock.
func Permits(n int) Option {
	return func(t *terms) {
		if t.permits = n; n < 1 || n > maxPermits {
			t.refuse(invalid("permits must be from 1 to %d, not %d", maxPermits, n))
		}
	}
}

func (t *terms) refuse(err error) {
	if t.bad == nil {
		t.bad = err
	}
}

func (t *terms) limitWait(d time.Duration) {
	const century = 100 * 365 * 24 * time.Hour // keeps sums of times from overflowing
	t.giveUp, t.try = time.Now().Add(min(max(d, 0), century)), d <= 0
}

func (t *terms) check() error {
	if t.shared && t.permits != 0 {
		t.refuse(invalid("Shared and Permits cannot be combined"))
	}
	return t.bad
}

// limit is the claim's backend.Details.Limit.
func (t *terms) limit() int {
	if t.shared {
		return backend.Unlimited
	}
	return max(t.permits, 1)
}

func checkTTL(d time.Duration) error {
	if d < minTTL || d > maxTTL {
		return invalid("the TTL must be from 100ms to 24h, not %v", d)
	}
	return nil
}

// wholeMillis rounds a time up, so that no driver has to.
func wholeMillis(d time.Duration) time.Duration {
	return (d + time.Millisecond - 1).Truncate(time.Millisecond)
}

func checkValue(v []byte) error {
	if len(v) > maxValue {
		return invalid("a value must be at most %d bytes, not %d", maxValue, len(v))
	}
	return nil
}
