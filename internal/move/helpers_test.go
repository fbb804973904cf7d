package move_test

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/move"
	"github.com/anylock/anylock/internal/optional"
	"github.com/anylock/anylock/memory"
)

const ttl = 15 * time.Second

// A store is a memory store with faults. Its URL is faulty://name, with any password, and plain://name
// leads to it through a driver that has no optional interface.
type store struct {
	*memory.Store
	url string

	minTTL     time.Duration
	loseAnswer atomic.Bool // of the next RememberAll
	readOnly   atomic.Bool // results cannot be written
	denies     atomic.Bool // Recall and Release
	refusal    error       // of Ping
}

var stores sync.Map

func init() {
	for scheme, wrap := range map[string]func(conn) backend.Conn{
		"faulty": func(c conn) backend.Conn { return c },
		"plain":  func(c conn) backend.Conn { return struct{ backend.Conn }{c} },
	} {
		backend.Register(scheme, backend.Driver{Open: func(u backend.URL) (backend.Backend, error) {
			s, _ := stores.Load(u.Hosts[0])
			return backend.Func(func(settings backend.Settings) (backend.Conn, error) {
				c, err := s.(*store).Connect(settings)
				return wrap(conn{optional.Complete(c, time.Second), s.(*store)}), err
			}), nil
		}})
	}
}

func newStore() *store {
	name := rand.Text()
	s := &store{Store: memory.New(), url: "faulty://" + name}
	stores.Store(name, s)
	return s
}

func (s *store) plainURL() string { return strings.Replace(s.url, "faulty", "plain", 1) }

type conn struct {
	optional.Conn
	store *store
}

func (c conn) Ping(ctx context.Context) error { return errors.Join(c.store.refusal, c.Conn.Ping(ctx)) }

func (c conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	rounded := append([]backend.Claim(nil), claims...)
	for i := range rounded {
		rounded[i].TTL = max(rounded[i].TTL, c.store.minTTL)
	}
	return c.Conn.Acquire(ctx, rounded, func(i int, s backend.Standing, err error) {
		s.TTL = rounded[i].TTL
		report(i, s, err)
	})
}

func (c conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	if c.store.denies.Load() {
		return nil, false, backend.ErrDenied
	}
	return c.Conn.Recall(ctx, name)
}

func (c conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	if c.store.denies.Load() {
		return backend.ErrDenied
	}
	return c.Conn.Release(ctx, claims, report)
}

var errFault = errors.New("a fault")

func (c conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	if c.store.readOnly.Load() {
		return false, errFault
	}
	return c.Conn.Remember(ctx, cl, result, keep)
}

func (c conn) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	switch {
	case c.store.readOnly.Load():
		return errFault
	case c.store.loseAnswer.Swap(false):
		return errors.Join(c.Conn.RememberAll(ctx, memos, func(int, backend.Remembered, error) {}), errFault)
	}
	return c.Conn.RememberAll(ctx, memos, report)
}

// A scene is a planned move, in a bubble.
type scene struct {
	*testing.T
	old, new *store
	move.URLs
}

func play(t *testing.T, test func(scene)) {
	synctest.Test(t, func(t *testing.T) {
		s := scene{T: t, old: newStore(), new: newStore()}
		s.URLs = s.plan(s.old.url, s.new.url)
		test(s)
	})
}

func (s scene) ok(err error) {
	if s.Helper(); err != nil {
		s.Fatal(err)
	}
}

func (s scene) is(err, want error, texts ...string) {
	if s.Helper(); !errors.Is(err, want) {
		s.Fatalf("got %v, want %v", err, want)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			s.Errorf("%q is not in: %v", text, err)
		}
	}
}

func (s scene) plan(from, to string) move.URLs {
	s.Helper()
	urls, err := move.Plan(s.Context(), from, to, move.Flags{})
	s.ok(err)
	return urls
}

func (s scene) open(url string, opts ...anylock.ClientOption) *anylock.Client {
	s.Helper()
	c, err := anylock.Open(s.Context(), url, opts...)
	s.ok(err)
	s.Cleanup(func() { c.Close() })
	return c
}

func (s scene) lock(c *anylock.Client, name string, opts ...anylock.Option) *anylock.Lease {
	s.Helper()
	lease, err := c.TryLock(s.Context(), name, opts...)
	s.ok(err)
	return lease
}

func (s scene) busy(c *anylock.Client, name string) {
	s.Helper()
	_, err := c.TryLock(s.Context(), name)
	s.is(err, anylock.ErrLocked)
}

// token takes and releases a lock.
func (s scene) token(c *anylock.Client) int64 {
	s.Helper()
	lease := s.lock(c, "x")
	s.ok(c.Unlock(s.Context(), lease))
	return lease.Token()
}

func (s scene) once(c *anylock.Client, key, offered string, keep time.Duration) string {
	s.Helper()
	result, _, err := c.Once(s.Context(), key, keep, func(context.Context) ([]byte, error) { return []byte(offered), nil })
	s.ok(err)
	return string(result)
}

func (s scene) recalls(c *anylock.Client, key, want string) {
	s.Helper()
	result, found, err := c.Recall(s.Context(), key)
	if s.ok(err); string(result) != want || found != (want != "") {
		s.Errorf("Recall(%q) gave %.20q and %t, want %.20q", key, result, found, want)
	}
}

func (s scene) status() move.Report {
	s.Helper()
	r, err := move.Status(s.Context(), s.During, move.Flags{})
	s.ok(err)
	return r
}

func (s scene) copy() (move.Progress, error) {
	return move.Copy(s.Context(), s.During, move.Flags{}, func(move.Progress) {})
}
