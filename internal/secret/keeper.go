package secret

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// maxRotated is how many of a client's past passwords are still hidden.
const maxRotated = 16

// A Keeper knows one client's secrets. A nil one knows none.
type Keeper struct {
	mu      sync.Mutex
	fixed   []string
	rotated []string // the oldest first
}

// Add takes a secret that never changes.
func (k *Keeper) Add(secret string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if secret != "" {
		k.fixed = append(k.fixed, secret)
	}
}

// Rotate takes the present value of the secret that changes.
func (k *Keeper) Rotate(secret string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if secret != "" {
		k.rotated = append(slices.DeleteFunc(k.rotated, func(s string) bool { return s == secret }), secret)
		k.rotated = k.rotated[max(len(k.rotated)-maxRotated, 0):]
	}
}

// A redactedError is an error whose text had a secret in it.
type redactedError struct {
	text string
	err  error
}

func (r *redactedError) Error() string { return r.text }
func (r *redactedError) Unwrap() error { return r.err }

// Redact returns err with each of the secrets in its text replaced by asterisks.
func (k *Keeper) Redact(err error) error {
	if k == nil {
		return err
	}
	k.mu.Lock()
	secrets := slices.Concat(k.fixed, k.rotated)
	k.mu.Unlock()
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) }) // One may be part of another.
	text := err.Error()
	for _, secret := range secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	if text == err.Error() {
		return err
	}
	return &redactedError{text, err}
}

// Explain adds to a store's refusal a likely cause that nobody can see in the secret.
func (k *Keeper) Explain(refusal error) error {
	if k == nil {
		return refusal
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	inUse := slices.Concat(k.fixed, k.rotated[max(len(k.rotated)-1, 0):])
	if slices.ContainsFunc(inUse, func(s string) bool { return strings.TrimSpace(s) != s }) {
		return fmt.Errorf("%w (the password or token has spaces around it, which count as part of it)", refusal)
	}
	return refusal
}
