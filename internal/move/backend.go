package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/optional"
	"github.com/anylock/anylock/internal/pace"
)

var errSameStore = errors.New("the old store and the new one are the same, and so is the namespace")

// Backend opens what a URL points at, with its from and token_base if it has them. oldNamespace gives
// the namespace in the old store from a client's.
func Backend(target dsn.Target, oldNamespace func(string) string) (backend.Backend, error) {
	b, err := target.Driver.Open(target.URL)
	if err != nil || target.TokenBase == nil {
		return b, err
	}
	if target.Old == nil {
		return backend.Func(func(s backend.Settings) (backend.Conn, error) {
			conn, err := b.Connect(s)
			if err != nil {
				return nil, err
			}
			return After(conn, Config{Settings: s, Base: *target.TokenBase}), nil
		}), nil
	}
	oldBackend, err := Backend(*target.Old, nil)
	if err != nil {
		return nil, fmt.Errorf("from: %w", err)
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		oldSettings := s
		oldSettings.Namespace = oldNamespace(s.Namespace)
		if oldSettings == s && target.SameAs(target.Old) {
			return nil, errSameStore
		}
		old, err := oldBackend.Connect(oldSettings)
		if err != nil {
			return nil, fmt.Errorf("from: %w", err)
		}
		conn, err := b.Connect(s)
		if err != nil {
			ctx, cancel := context.WithTimeout(context.Background(), s.Timeout)
			defer cancel()
			return nil, errors.Join(err, old.Close(ctx))
		}
		return During(old, conn, Config{Settings: s, Base: *target.TokenBase}), nil
	}), nil
}

// Config is what a Conn of this package knows of its client.
type Config struct {
	backend.Settings
	Base int64
	// Clock is nil except in the simulator.
	Clock Clock
}

// A Clock tells the time and waits.
type Clock interface {
	Now() time.Time
	// Pause waits a moment before something is tried again, but not past the end of ctx.
	Pause(ctx context.Context)
}

type realClock struct{}

func (realClock) Now() time.Time            { return time.Now() }
func (realClock) Pause(ctx context.Context) { pace.Sleep(ctx, pace.Backoff(4), nil) }

func (c Config) clock() Clock { return cmp.Or[Clock](c.Clock, realClock{}) }

func (c Config) complete(conn backend.Conn) optional.Conn { return optional.Complete(conn, c.Timeout) }

// Mark returns the digits with which a "during" client ends its claims' IDs. The tools tell by them
// whether a claim in the old store is from a client that knows of this move.
func Mark(base int64) string { return digest(strconv.FormatInt(base, 10))[:8] }
