package consul

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/sessions"
)

// Consul gives most errors the status 500, and a user's own client drops the status of
// a transaction. So errors are mostly told apart by their text.

func classify(err error) error {
	switch {
	case errors.Is(err, backend.ErrDenied), hasStatus(err, http.StatusUnauthorized, http.StatusForbidden),
		says(err, "Permission denied", "ACL not found"):
		return backend.ErrDenied
	case tooLarge(err), says(err, "No path to datacenter", "must be created at server agent", "HTTP request to an HTTPS server"):
		return backend.ErrInvalid
	}
	return backend.ErrUnavailable
}

func says(err error, texts ...string) bool {
	return err != nil && slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(err.Error(), text) })
}

func hasStatus(err error, codes ...int) bool {
	status, ok := errors.AsType[api.StatusError](err)
	return ok && slices.Contains(codes, status.Code)
}

func denied(err error) bool { return err != nil && errors.Is(classify(err), backend.ErrDenied) }

func missingNode(err error) bool { return says(err, "Missing node registration") }

func tooLarge(err error) bool {
	return hasStatus(err, http.StatusRequestEntityTooLarge) || says(err, "too large")
}

// agentFailed says whether another agent might do better. The refusals that lead up to
// a new session do not count: every agent gives them, and moving on would send the next
// step to an agent that may be down.
func agentFailed(refusal api.StatusError) bool {
	if missingNode(refusal) || ttlRange.MatchString(refusal.Body) {
		return false
	}
	return refusal.Code >= http.StatusInternalServerError || refusal.Code == http.StatusTooManyRequests
}

// markUnwritten tells the pool if a transaction's error proves that it wrote nothing.
func markUnwritten(err error) error {
	if errors.Is(err, errNoTurn) || denied(err) || tooLarge(err) || hasStatus(err, http.StatusTooManyRequests) {
		return sessions.Unwritten(err)
	}
	return err
}
