// Package pace spaces out retries and polls.
package pace

import (
	"context"
	"math/bits"
	"math/rand/v2"
	"time"
)

// Backoff is the pause after the given number of failures in a row, from 1.
// It is jittered, so that clients do not return to a store in step.
func Backoff(failures int) time.Duration {
	d := min(2*time.Millisecond<<min(failures, 8), 250*time.Millisecond)
	return d/2 + rand.N(d/2)
}

// Align returns a pause of at most d, which ends on a beat that all pauses of a
// like length share. Waiters that poll then do so in one batch.
func Align(d time.Duration) time.Duration { return alignAt(time.Now(), d) }

func alignAt(now time.Time, d time.Duration) time.Duration {
	if d <= 0 {
		return 0
	}
	beat := int64(1) << (bits.Len64(uint64(d)) - 1)
	return time.Duration(beat - now.UnixNano()&(beat-1))
}

// Ahead returns d, or the least duration if d is not positive. In a testing/synctest bubble, Go 1.26
// runs a timer that is already due on the caller's goroutine, and two such at once crash the race
// detector. Users test their programs in bubbles, with the memory backend.
func Ahead(d time.Duration) time.Duration { return max(d, 1) }

// Sleep returns after d, when wake is ready, or when ctx ends. wake may be nil.
func Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	t := time.NewTimer(Ahead(d))
	defer t.Stop()
	select {
	case <-t.C:
	case <-wake:
	case <-ctx.Done():
	}
}
