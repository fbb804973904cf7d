package anylock

import (
	"bytes"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/engine"
)

const maxPermits = 1_000_000_000

// An Option changes one acquire. A re-entry keeps the outer lease's TTL, its value and its limit from
// [WithMaxHold].
type Option func(*acquireOptions)

// acquireOptions are what an acquire asks for. Their TTL is 0 for the client's default.
type acquireOptions struct {
	engine.Options
	shared  bool
	permits int   // 0 unless Permits is given
	bad     error // what is wrong with an option
}

func newAcquireOptions(opts []Option) acquireOptions {
	if len(opts) == 0 { // This is the usual case, and allocates nothing.
		return acquireOptions{Options: engine.Options{Limit: 1}}
	}
	o := &acquireOptions{}
	for _, opt := range opts {
		if opt != nil {
			opt(o)
		}
	}
	o.Limit = max(o.permits, 1)
	if o.shared {
		o.Limit = backend.Unlimited
	}
	if o.shared && o.permits != 0 {
		o.refuse(invalid("Shared and Permits cannot be combined"))
	}
	return *o
}

// WithTTL sets how long the lock outlives a dead holder, from 100 ms to 24 h. A live holder renews it.
// Some stores round it; see [Lease.TTL]. Give all callers of a busy lock the same TTL, for the reason
// that [WithValue] gives.
func WithTTL(d time.Duration) Option {
	return func(o *acquireOptions) {
		o.TTL = wholeMillis(d)
		o.refuse(checkTTL(d))
	}
}

// WithWait makes Lock and [Do] wait as TryLockTimeout does. With a d of 0 they behave as TryLock does.
func WithWait(d time.Duration) Option {
	return func(o *acquireOptions) { o.limitWait(d) }
}

// WithMaxHold ends the lease with [ErrLost] when d has passed since its grant, even if its holder is
// still running. The lock is released at Unlock, or one TTL later.
func WithMaxHold(d time.Duration) Option {
	return func(o *acquireOptions) {
		o.MaxHold = d
		if d <= 0 {
			o.refuse(invalid("the longest hold must be positive, not %v", d))
		}
	}
}

// WithValue attaches at most 4 KiB to the claim, for [Client.Inspect] to show. A client can pass a
// lock among its callers without a round trip only if their values and TTLs are equal, so a different
// value for each call slows a busy lock down.
func WithValue(v []byte) Option {
	v = bytes.Clone(v)
	return func(o *acquireOptions) {
		o.Value = v
		o.refuse(checkValue(v))
	}
}

// Fair gives the call its own place in the store's queue, so Fair calls are served
// in order of arrival across all clients. Without it, a client queues once for
// all its callers and may pass the lock among them for about 10 ms before the
// next client has its turn, which is much faster.
func Fair() Option {
	return func(o *acquireOptions) { o.Fair = true }
}

// Shared takes a read lock, which excludes only exclusive holders. It queues
// behind a waiting writer.
func Shared() Option {
	return func(o *acquireOptions) { o.shared = true }
}

// Permits takes one permit of a semaphore that admits n holders, where n is from 1 to 1,000,000,000.
// Permits(1) is an ordinary exclusive lock.
func Permits(n int) Option {
	return func(o *acquireOptions) {
		o.permits = n
		if n < 1 || n > maxPermits {
			o.refuse(invalid("permits must be from 1 to %d, not %d", maxPermits, n))
		}
	}
}

// LocalFallback lets a call go on under a local lock while the store is
// unavailable. That lock excludes only the other calls of the same client, so use
// it where a second holder costs less than a stop. See [Lease.Local].
//
// One broken connection does not start it, and neither does [ErrOverloaded]. The
// store must have failed the call's requests for 200 ms, or have answered none of
// the client's for about its timeout.
func LocalFallback() Option {
	return func(o *acquireOptions) { o.Fallback = true }
}

func (o *acquireOptions) refuse(err error) {
	if o.bad == nil {
		o.bad = err
	}
}

func (o *acquireOptions) limitWait(d time.Duration) {
	const century = 100 * 365 * 24 * time.Hour // keeps sums of times from overflowing
	o.GiveUp, o.Try = time.Now().Add(min(max(d, 0), century)), d <= 0
}

func checkTTL(d time.Duration) error {
	if d < backend.MinTTL || d > backend.MaxTTL {
		return invalid("the TTL must be from 100ms to 24h, not %v", d)
	}
	return nil
}

// wholeMillis rounds a time up, so that no driver has to.
func wholeMillis(d time.Duration) time.Duration {
	return (d + time.Millisecond - 1).Truncate(time.Millisecond)
}

func checkValue(v []byte) error {
	if len(v) > backend.MaxValue {
		return invalid("a value must be at most %d bytes, not %d", backend.MaxValue, len(v))
	}
	return nil
}
