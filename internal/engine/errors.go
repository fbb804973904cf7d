package engine

import (
	"errors"
	"fmt"

	"github.com/anylock/anylock/backend"
)

// Package anylock exports these values, and documents them.
var (
	ErrLocked     = errors.New("locked by someone else")
	ErrLost       = errors.New("lock lost")
	ErrNotHeld    = errors.New("lock not held")
	ErrDeadlock   = errors.New("would wait for its own lease")
	ErrClosed     = errors.New("client closed")
	ErrOverloaded = error(overloadedError{})
)

// An overloadedError also matches ErrUnavailable, which is all that older programs look for.
type overloadedError struct{}

func (overloadedError) Error() string { return "client overloaded" }
func (overloadedError) Unwrap() error { return backend.ErrUnavailable }

var (
	// ErrRemoved is the loss of a lease whose claim the store no longer has.
	ErrRemoved = fmt.Errorf("%w: its claim was removed from the store", ErrLost)

	// ErrUnsent is the result of a request that the store never saw.
	ErrUnsent = fmt.Errorf("%w: earlier requests to the store kept this one from being sent in time", ErrOverloaded)

	// ErrNoAnswer is the result of a request that the store left unanswered.
	ErrNoAnswer = fmt.Errorf("%w: no answer in time", backend.ErrUnavailable)

	errUnlockedTwice = fmt.Errorf("%w: the lease is already unlocked", ErrNotHeld)
	errUpgrade       = fmt.Errorf("%w: a read lock or a permit cannot be upgraded; unlock it first", ErrDeadlock)

	errDown     = fmt.Errorf("%w: it has not answered earlier requests", backend.ErrUnavailable)
	errSentLate = fmt.Errorf("%w: earlier requests to the store used up most of this one's time", ErrOverloaded)
)

// WithFailure adds the last attempt's failure, if there was one, to the reason for a wait's end.
func WithFailure(reason, failure error) error {
	if failure == nil {
		return reason
	}
	return fmt.Errorf("%w; last attempt: %w", reason, failure)
}

// gaveUp returns the error of a call whose context ended with cause. failure is that of its last
// attempt, if any, and contended says whether it had found the lock taken.
func gaveUp(cause, failure error, contended bool) error {
	switch {
	case failure != nil:
		return WithFailure(cause, failure)
	case contended:
		return fmt.Errorf("%w while waiting for a holder to unlock", cause)
	}
	return fmt.Errorf("%w before the store had answered", cause)
}
