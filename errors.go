package anylock

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dial"
)

// Errors match these with [errors.Is], on every backend alike.
var (
	// ErrLocked says that someone else holds, is queued for or is contending
	// for the lock.
	ErrLocked = errors.New("locked by someone else")
	// ErrLost says that a lease ended without being unlocked, so someone else
	// may hold the lock.
	ErrLost = errors.New("lock lost")
	// ErrNotHeld says that a lease is unlocked or is not this client's, or that
	// a claim is gone.
	ErrNotHeld = errors.New("lock not held")
	// ErrDeadlock says that the acquire would wait for a lease of its own ctx.
	ErrDeadlock = errors.New("would wait for its own lease")
	// ErrClosed says that the client is closed.
	ErrClosed = errors.New("client closed")
	// ErrUnrecorded says that the function given to Once succeeded, but its
	// result may not have been stored, so a duplicate may run it again.
	ErrUnrecorded = errors.New("done, but not recorded")
	// ErrUnavailable says that the store did not answer, or could not serve.
	ErrUnavailable = backend.ErrUnavailable
	// ErrDenied says that the credentials are wrong or lack a right.
	ErrDenied = backend.ErrDenied
	// ErrInvalid says that a name, an option or the URL is wrong.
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

// storeError gives a driver's error its kind, and hides the secrets in it.
func (c *Client) storeError(err error) error {
	switch {
	case err == nil:
		c.health.noteAnswer()
		return nil
	case dial.RefusedCertificate(err.Error()):
		return fmt.Errorf("%w: %s", ErrDenied, redact(err, c.secrets).Error())
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		c.health.noteFailure(time.Now().Add(-c.timeout))
		// Not wrapped, or it would pass for the end of the caller's own ctx.
		return fmt.Errorf("%w: no answer in time (%s)", ErrUnavailable, redact(err, c.secrets).Error())
	case errors.Is(err, ErrInvalid), errors.Is(err, ErrDenied):
		return redact(err, c.secrets)
	}
	kind := c.conn.Classify(err)
	if errors.Is(kind, ErrUnavailable) {
		c.health.noteFailure(time.Now())
	}
	if errors.Is(err, kind) {
		return redact(err, c.secrets)
	}
	return fmt.Errorf("%w: %w", kind, redact(err, c.secrets))
}

func (c *Client) errNoAnswer() error {
	return fmt.Errorf("%w: no answer in time (the timeout is %v)", ErrUnavailable, c.timeout)
}

// redacted is an error whose text had a secret in it.
type redacted struct {
	text string
	err  error
}

func (r *redacted) Error() string { return r.text }
func (r *redacted) Unwrap() error { return r.err }

func redact(err error, secrets []string) error {
	text := err.Error()
	for _, secret := range secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	if text == err.Error() {
		return err
	}
	return &redacted{text, err}
}
