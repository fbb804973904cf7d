package anylock

import (
	"errors"
	"fmt"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/engine"
)

// Errors match these with [errors.Is], on every backend alike.
var (
	// ErrLocked says that someone else holds, is queued for or is contending
	// for the lock.
	ErrLocked = engine.ErrLocked
	// ErrLost says that a lease ended without being unlocked, so someone else
	// may hold the lock.
	ErrLost = engine.ErrLost
	// ErrNotHeld says that a lease is unlocked or is not this client's, or that
	// a claim is gone.
	ErrNotHeld = engine.ErrNotHeld
	// ErrDeadlock says that the acquire would wait for a lease of its own ctx.
	ErrDeadlock = engine.ErrDeadlock
	// ErrClosed says that the client is closed.
	ErrClosed = engine.ErrClosed
	// ErrUnrecorded says that the function given to Once succeeded, but its
	// result may not have been stored, so a duplicate may run it again.
	ErrUnrecorded = errors.New("done, but not recorded")
	// ErrUnavailable says that the store did not answer, or could not serve.
	ErrUnavailable = backend.ErrUnavailable
	// ErrOverloaded says that the client had more requests for the store than it could
	// send in time, so that this one never left, or left too late. It also matches
	// ErrUnavailable.
	ErrOverloaded = engine.ErrOverloaded
	// ErrDenied says that the credentials are wrong or lack a right.
	ErrDenied = backend.ErrDenied
	// ErrInvalid says that a name, an option or the URL is wrong, or that the store cannot safely do what
	// was asked. anylock does not retry such a call. If the error names a limit of the store, such as
	// the length of a queue, a later call can succeed once there is room.
	ErrInvalid = backend.ErrInvalid
)

// Error is the type of anylock's errors, for use with [errors.As].
type Error struct {
	Op      string // such as "lock" or "unlock"
	Name    string // the lock's name, if there is one
	Backend string // such as "redis", if it is known
	Err     error  // matches a sentinel or the ctx's error, and wraps the store's
}

func (e *Error) Error() string {
	text := "anylock: " + e.Op
	if e.Name != "" {
		text += fmt.Sprintf(" %.80q", e.Name)
	}
	if e.Backend != "" {
		text += " on " + e.Backend
	}
	return fmt.Sprintf("%s: %v", text, e.Err)
}

// Unwrap returns e.Err.
func (e *Error) Unwrap() error { return e.Err }

// fail makes an *Error of err, unless it is nil.
func (c *Client) fail(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &Error{Op: op, Name: name, Backend: c.info.Name, Err: err}
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}
