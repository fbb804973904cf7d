package storetest

import (
	"context"
	"errors"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testing/relay"
	"github.com/anylock/anylock/internal/testing/servers"
)

// longTimeout is the timeout of clients that are not meant to time out.
var longTimeout = anylock.WithTimeout(20 * time.Second)

// Within returns a context for something that must not hang.
func Within(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits until a condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for ctx := Within(t); !holds(); time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatal("gave up waiting until", what)
		}
	}
}

// Is ends the test unless err matches want.
func Is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

// Lock takes a lock that must be had.
func Lock(t testing.TB, c *anylock.Client, name string, opts ...anylock.Option) *anylock.Lease {
	t.Helper()
	lease, err := c.Lock(Within(t), name, opts...)
	Must(t, err)
	return lease
}

// Busy checks that a lock cannot be had.
func Busy(t testing.TB, c *anylock.Client, name string) {
	t.Helper()
	_, err := c.TryLock(t.Context(), name)
	Is(t, err, anylock.ErrLocked)
}

// Queue waits until a lock has a holder and so many waiters.
func Queue(t testing.TB, c *anylock.Client, name string, waiters int) anylock.Status {
	t.Helper()
	for ctx := Within(t); ; time.Sleep(10 * time.Millisecond) {
		s, err := c.Inspect(ctx, name)
		if Must(t, err); len(s.Holders) > 0 && len(s.Waiters) == waiters {
			return s
		}
	}
}

// Begin runs Lock in the background. The result waits for it.
func Begin(t testing.TB, c *anylock.Client, name string, opts ...anylock.Option) func() *anylock.Lease {
	var lease *anylock.Lease
	var err error
	ctx, done := Within(t), make(chan struct{})
	go func() {
		defer close(done)
		lease, err = c.Lock(ctx, name, opts...)
	}()
	return func() *anylock.Lease {
		t.Helper()
		<-done
		Must(t, err)
		return lease
	}
}

// Exercise makes every kind of request, to show that an account or a client will do.
func Exercise(t *testing.T, open func(...anylock.ClientOption) *anylock.Client) {
	t.Helper()
	ctx := Within(t)
	a, b := open(longTimeout, anylock.WithDefaultTTL(3*time.Second)), open(longTimeout)
	held := Lock(t, a, "x")
	Lock(t, a, "shared", anylock.Shared())
	waiter := Begin(t, b, "x")
	Queue(t, a, "x", 1)
	Must(t, held.SetValue(ctx, []byte("v")))
	_, _, err := a.Once(ctx, "k", time.Second, func(context.Context) ([]byte, error) { return []byte("r"), nil })
	Must(t, err)
	time.Sleep(held.TTL())
	Must(t, a.Unlock(ctx, held))
	Must(t, b.Unlock(ctx, waiter()))
	listed := 0
	for s, err := range b.List(ctx, "") {
		Must(t, err)
		Must(t, b.ForceUnlock(ctx, s.Name, s.Holders[0].ID))
		listed++
	}
	if listed != 1 {
		t.Errorf("List gave %d locks, want 1", listed)
	}
	Must(t, errors.Join(a.Close(), b.Close()))
}

// ByURL opens clients for Exercise.
func ByURL(t *testing.T, url string) func(...anylock.ClientOption) *anylock.Client {
	return func(opts ...anylock.ClientOption) *anylock.Client { return Open(t, url, opts...) }
}

// Over opens clients of a backend for Exercise.
func Over(t *testing.T, b backend.Backend) func(...anylock.ClientOption) *anylock.Client {
	return func(opts ...anylock.ClientOption) *anylock.Client {
		c, err := anylock.New(b, opts...)
		Must(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
}

// As returns a store's URL with other credentials.
func As(s *servers.Store, user, password string) string {
	if s.Kind == servers.Consul {
		return strings.Replace(s.URL(), url.QueryEscape(s.Password), password, 1)
	}
	return regexp.MustCompile(`//([^/]*@)?`).ReplaceAllLiteralString(s.URL(), "//"+url.UserPassword(user, password).String()+"@")
}

// Refused checks that Open or a Lock, which could wait for ever, fails as want, and
// keeps the secret.
func Refused(t *testing.T, url string, want error, secret string) error {
	t.Helper()
	c, err := anylock.Open(Within(t), url)
	if err == nil {
		defer func() { _ = c.Close() }()
		_, err = c.Lock(Within(t), "x")
	}
	Is(t, err, want)
	if errors.Is(err, context.DeadlineExceeded) || secret != "" && strings.Contains(err.Error(), secret) {
		t.Errorf("the error came late, or shows the secret: %v", err)
	}
	return err
}

// Secure checks a store with TLS and authentication. least is the URL of an account
// that has only the documented rights.
func Secure(t *testing.T, s *servers.Store, least string) {
	t.Run("least rights", func(t *testing.T) { Exercise(t, ByURL(t, least)) })
	t.Run("wrong credentials", func(t *testing.T) {
		const wrong = "00000000-1111-2222-3333-444444444444"
		_ = Refused(t, As(s, s.User, wrong), anylock.ErrDenied, wrong)
	})
	t.Run("unknown authority", func(t *testing.T) {
		_ = Refused(t, regexp.MustCompile(`tls_ca=[^&]*`).ReplaceAllString(least, ""), anylock.ErrDenied, s.Password)
	})
	t.Run("tls_verify", func(t *testing.T) { verifiesAsAsked(t, least) })
	t.Run("a load balancer closes idle connections", func(t *testing.T) {
		var balancers []*relay.Relay
		var addrs []string
		for _, addr := range s.Addrs() {
			r := Relay(t, addr)
			balancers, addrs = append(balancers, r), append(addrs, r.Addr())
		}
		survivesSilence(t, s.URLVia(addrs...), time.Minute, func() {
			time.Sleep(500 * time.Millisecond)
			for _, r := range balancers {
				r.Reset()
			}
			time.Sleep(2 * time.Second)
		})
	})
	t.Run("nothing listens", func(t *testing.T) {
		closed := s.URLVia(servers.Addresses(t, len(s.Addrs()))...)
		if err := Refused(t, closed, anylock.ErrUnavailable, s.Password); !strings.Contains(err.Error(), "refused") {
			t.Errorf("the error does not give the cause: %v", err)
		}
	})
}

// SurvivesIdleTimeout checks that the first call after a silence succeeds, on a server
// that closes connections which are idle for so long.
func SurvivesIdleTimeout(t *testing.T, url string, idle time.Duration) {
	t.Helper()
	// Servers look for idle connections once a second.
	survivesSilence(t, url, 20*idle, func() { time.Sleep(idle + 1500*time.Millisecond) })
}

// survivesSilence checks the first calls after silence, in which connections are closed.
func survivesSilence(t *testing.T, url string, ttl time.Duration, silence func()) {
	t.Helper()
	ctx := Within(t)
	// Each call has its own client, since the first one replaces the closed connection.
	locker, reader, holder := Open(t, url), Open(t, url), Open(t, url, anylock.WithDefaultTTL(ttl))
	Must(t, locker.Unlock(ctx, Lock(t, locker, "idle")))
	held := Lock(t, holder, "held")
	silence()

	lease, err := locker.TryLock(ctx, "idle")
	Must(t, err)
	Must(t, locker.Unlock(ctx, lease))
	_, err = reader.Inspect(ctx, "held")
	Must(t, err)
	Must(t, holder.Unlock(ctx, held))
}

// Excludes checks that the lock "x" and another library's exclude each other.
func Excludes(t *testing.T, c *anylock.Client, foreign func() (unlock func() error, err error)) {
	t.Helper()
	for range 2 { // the second time with whatever the other library leaves behind
		unlock, err := foreign()
		Must(t, err)
		Busy(t, c, "x")
		waiter := Begin(t, c, "x")
		if holder := Queue(t, c, "x", 1).Holders[0]; holder.Mode != anylock.ModeExclusive || holder.ID == "" {
			t.Errorf("the other library's holder shows as %+v", holder)
		}
		Must(t, unlock())
		held := waiter()

		got := make(chan error, 1)
		go func() {
			unlock, err := foreign()
			if err == nil && held.Err() == nil {
				err = errors.New("the other library got the lock while anylock held it")
			}
			if err == nil {
				err = unlock()
			}
			got <- err
		}()
		time.Sleep(time.Second)
		Must(t, c.Unlock(t.Context(), held))
		Must(t, <-got)
	}
	unlock, err := foreign()
	Must(t, err)
	Must(t, c.ForceUnlock(t.Context(), "x", Queue(t, c, "x", 0).Holders[0].ID))
	Must(t, c.Unlock(t.Context(), Lock(t, c, "x")))
	_ = unlock() // it has lost its lock
}
