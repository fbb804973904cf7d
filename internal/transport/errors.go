package transport

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dial"
	"github.com/anylock/anylock/internal/engine"
)

// Classify gives a driver's error its kind, and hides the secrets in it.
func (t *Transport) Classify(err error) error {
	if err == nil {
		return nil
	}
	safe := Redact(err, t.config.Secrets)
	switch {
	case dial.RefusedCertificate(err.Error()):
		return fmt.Errorf("%w: %s", backend.ErrDenied, safe.Error())
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		// It is not wrapped, or it would pass for the end of the caller's own context.
		return fmt.Errorf("%w (%s)", engine.ErrNoAnswer, safe.Error())
	case errors.Is(err, backend.ErrInvalid), errors.Is(err, backend.ErrDenied):
		return safe
	}
	kind := t.conn.Classify(err)
	if errors.Is(err, kind) {
		return safe
	}
	return fmt.Errorf("%w: %w", kind, safe)
}

// A redactedError is an error whose text had a secret in it.
type redactedError struct {
	text string
	err  error
}

func (r *redactedError) Error() string { return r.text }
func (r *redactedError) Unwrap() error { return r.err }

// Redact returns err with each of the secrets in its text replaced by asterisks.
func Redact(err error, secrets []string) error {
	text := err.Error()
	for _, secret := range secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	if text == err.Error() {
		return err
	}
	return &redactedError{text, err}
}
