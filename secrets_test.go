package anylock_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/memory"
)

// A blabber is a store that quotes the password in its errors, once it is failing.
type blabber struct {
	backend.Conn
	password string
}

var blabbering atomic.Bool

func init() {
	backend.Register("blabber", backend.Driver{Open: func(u backend.URL) (backend.Backend, error) {
		return backend.Func(func(s backend.Settings) (backend.Conn, error) {
			conn, err := memory.New().Connect(s)
			return blabber{conn, u.Password}, err
		}), nil
	}})
}

func (b blabber) or(call func() error) error {
	if blabbering.Load() {
		return fmt.Errorf("no account has the password %s", b.password)
	}
	return call()
}

func (b blabber) Ping(ctx context.Context) error {
	return b.or(func() error { return b.Conn.Ping(ctx) })
}

func (b blabber) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return b.or(func() error { return b.Conn.Acquire(ctx, claims, report) })
}

func (b blabber) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return b.or(func() error { return b.Conn.Renew(ctx, claims, report) })
}

func (b blabber) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return b.or(func() error { return b.Conn.Release(ctx, claims, report) })
}

type syncedText struct {
	sync.Mutex
	strings.Builder
}

func (s *syncedText) Write(p []byte) (int, error) {
	s.Lock()
	defer s.Unlock()
	return s.Builder.Write(p)
}

func TestAPasswordThatTheStoreQuotesIsHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const url = "blabber://user:hunter2@host"
		var log syncedText
		c, err := anylock.Open(t.Context(), url, anylock.WithLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))))
		is(t, err, nil)
		unlocked, lost := lock(t, c, "unlocked"), lock(t, c, "lost")
		blabbering.Store(true)
		defer blabbering.Store(false)

		_, openErr := anylock.Open(t.Context(), url)
		_, lockErr := c.TryLock(t.Context(), "x")
		unlockErr := c.Unlock(t.Context(), unlocked)
		time.Sleep(ttl)
		outputs := map[string]string{
			"Open": fmt.Sprint(openErr), "TryLock": fmt.Sprint(lockErr), "Unlock": fmt.Sprint(unlockErr),
			"a lost lease": fmt.Sprint(lost.Err()), "Close": fmt.Sprint(c.Close()),
		}
		synctest.Wait()
		outputs["the log"] = log.String()
		for source, text := range outputs {
			if strings.Contains(text, "hunter2") || !strings.Contains(text, "the password ***") {
				t.Errorf("%s gave: %.300s", source, text)
			}
		}
	})
}
