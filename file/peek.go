package file

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/queue"
)

// canPeek is false on Windows, where a file that is being read cannot be replaced.
const canPeek = runtime.GOOS != "windows"

// peek reads a lock without the guard, so that waiters and listings hold up nobody. It
// fails if the file needs an edit, as when a claim has expired. It may see a write that
// is half done, so a grant may rest on it only if the caller does have the guard.
func (s *stripe) peek(path string, part selector) (name string, state queue.State, ok bool) {
	return s.peekWith(func() ([]byte, error) {
		content, err := os.ReadFile(path)
		return part(content).content, err
	})
}

// peekUpTo is peek for a waiter, which reads little more than the claims up to its own.
func (s *stripe) peekUpTo(path, id string) (name string, state queue.State, ok bool) {
	return s.peekWith(func() ([]byte, error) {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = f.Close() }()
		return readUpTo(f, id)
	})
}

func (s *stripe) peekWith(read func() ([]byte, error)) (name string, state queue.State, ok bool) {
	if !canPeek {
		return "", state, false
	}
	s.peeking.Lock()
	defer s.peeking.Unlock()
	content, err := read()
	if err != nil {
		return "", state, errors.Is(err, fs.ErrNotExist)
	}
	now := time.Now()
	if name, state, err = decode(content); err != nil || limitExpiries(state, now) {
		return "", state, false
	}
	for _, expires := range state.Expires {
		if !expires.After(now) {
			return "", state, false
		}
	}
	backend.Grant(state.Entries)
	return name, state, state.Result.Expires.IsZero() || state.Result.Expires.After(now)
}
