package transport

import (
	"context"
	"errors"
	"fmt"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dial"
	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/secret"
)

// Classify gives a driver's error its kind, and hides the secrets in it.
func (t *Transport) Classify(err error) error {
	if err == nil {
		return nil
	}
	safe := t.config.Secrets.Redact(err)
	switch {
	case errors.As(err, new(*secret.SourceError)):
		return ClassifySource(safe)
	case dial.RefusedCertificate(err.Error()):
		return fmt.Errorf("%w: %s", backend.ErrDenied, safe.Error())
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		// It is not wrapped, or it would pass for the end of the caller's own context.
		return fmt.Errorf("%w (%s)", engine.ErrNoAnswer, safe.Error())
	case errors.Is(err, backend.ErrInvalid), errors.Is(err, backend.ErrDenied):
	default:
		if kind := t.conn.Classify(err); !errors.Is(err, kind) {
			safe = fmt.Errorf("%w: %w", kind, safe)
		}
	}
	if errors.Is(safe, backend.ErrDenied) {
		return t.config.Secrets.Explain(safe)
	}
	return safe
}

// ClassifySource is Classify for the failure of the user's function that gives credentials.
func ClassifySource(err error) error {
	switch {
	case errors.Is(err, backend.ErrInvalid), errors.Is(err, backend.ErrDenied):
		return err
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return fmt.Errorf("%w: %s", backend.ErrUnavailable, err.Error()) // It must not pass for the caller's own.
	}
	return fmt.Errorf("%w: %w", backend.ErrUnavailable, err)
}
