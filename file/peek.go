package file

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"runtime"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/queue"
)

// canPeek is false on Windows, where a file that is being read cannot be replaced.
const canPeek = runtime.GOOS != "windows"

// peek reads a lock without the guard, so that waiters and listings hold up nobody. It
// fails if the file needs an edit, as when a claim has expired. It may see a write that
// is half done, so no grant may rest on it.
func (s *stripe) peek(path string) (name string, state queue.State, ok bool) {
	if !canPeek {
		return "", state, false
	}
	s.peeking.Lock()
	defer s.peeking.Unlock()
	content, err := os.ReadFile(path)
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

// standing says where a claim stands among entries, and lets a waiter watch its file.
func (c *conn) standing(cl *backend.Claim, entries []backend.Entry) backend.Standing {
	id, moved := cl.ID, cl.Since
	position := queue.Index(entries, id)
	standing := queue.Standing(entries, position)
	if standing.State != backend.Waiting || !canPeek {
		return standing
	}
	s, path := c.locate(cl.Name)
	turns := turnsAhead(entries, position)
	standing.Wait = func(ctx context.Context) (int64, error) {
		for {
			if pace.Sleep(ctx, pollInterval(turns, time.Since(moved)), nil); ctx.Err() != nil {
				return 0, nil
			}
			_, state, ok := s.peek(path)
			i := queue.Index(state.Entries, id)
			if !ok || queue.Standing(state.Entries, i).State != backend.Waiting {
				return 0, nil
			}
			if i != position {
				position, turns, moved = i, turnsAhead(state.Entries, i), time.Now()
			}
		}
	}
	return standing
}

// turnsAhead counts the waiters before a position, but for the shared ones, which go in together.
func turnsAhead(entries []backend.Entry, position int) (turns int) {
	for _, e := range entries[:position] {
		if !e.Granted && e.Limit != backend.Unlimited {
			turns++
		}
	}
	return turns
}

// pollInterval is short only near the front of a queue that is moving. A free lock is
// then found soon, and a long queue costs little more than a short one.
func pollInterval(turnsAhead int, sinceMoved time.Duration) time.Duration {
	const slowest = 300 * time.Millisecond
	return pace.Align(min(max(time.Duration(1+2*turnsAhead)*time.Millisecond, sinceMoved/16), slowest))
}
