package anylock_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/memory"
)

func TestATurnIsBounded(t *testing.T) {
	for work, most := range map[time.Duration]int{0: 256, time.Millisecond: 11, time.Second: 1} {
		synctest.Test(t, func(t *testing.T) {
			store := memory.New()
			a, _ := connect(t, store)
			b, _ := connect(t, store)
			keeper, _ := connect(t, store)
			gate := lock(t, keeper, "x")
			var order []*anylock.Client
			var last int64
			var callers sync.WaitGroup
			for _, c := range append(slices.Repeat([]*anylock.Client{a}, 600), b) {
				callers.Go(func() {
					lease := lock(t, c, "x")
					if order = append(order, c); lease.Token() <= last {
						t.Errorf("token %d came after %d", lease.Token(), last)
					}
					last = lease.Token()
					time.Sleep(work)
					c.Unlock(t.Context(), lease)
				})
				synctest.Wait()
			}
			keeper.Unlock(t.Context(), gate)
			callers.Wait()
			if turn := slices.Index(order, b); turn != most {
				t.Errorf("with %v of work, a turn had %d holders, want %d", work, turn, most)
			}
		})
	}
}

func TestReentriesUnderOneLeaseTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := connect(t, memory.New())
		outer := lock(t, c, "x")
		fanOut := func(opts ...anylock.Option) func() {
			return func() {
				var callers sync.WaitGroup
				for range 5 {
					callers.Go(func() {
						anylock.Do(outer.Context(), c, "x", func(context.Context) error {
							time.Sleep(time.Second)
							return nil
						}, opts...)
					})
				}
				callers.Wait()
			}
		}
		takes(t, 5*time.Second, 5*time.Second, "exclusive re-entries", fanOut())
		takes(t, time.Second, time.Second, "shared re-entries", fanOut(anylock.Shared()))
	})
}

func TestTokensUseAllTheirBits(t *testing.T) {
	c, link := connect(t, memory.New())
	link.onStanding = func(s *backend.Standing) { s.Seq += backend.MaxSeq - 1 }
	token := lock(t, c, "x").Token()
	text, _ := json.Marshal(anylock.Claim{Token: token})
	if !strings.Contains(string(text), `"token":"9223372036854775552"`) {
		t.Errorf("the highest token is %s", text)
	}
	_, err := c.Lock(t.Context(), "y")
	is(t, err, anylock.ErrInvalid)
}

func TestALocalLeaseAndTheStoresDoNotOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		var log bytes.Buffer
		c, _ := connect(t, store, anylock.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		held := lock(t, c, "x")
		store.SetDown(true)
		_, err := c.TryLock(t.Context(), "x", anylock.LocalFallback())
		is(t, err, anylock.ErrLocked)
		is(t, c.Unlock(t.Context(), held), anylock.ErrUnavailable)

		local := lock(t, c, "x", anylock.LocalFallback())
		store.SetDown(false)
		_, err = c.TryLockTimeout(t.Context(), "x", time.Minute)
		is(t, err, anylock.ErrLocked)
		is(t, c.Unlock(t.Context(), local), nil)
		if lock(t, c, "x", anylock.LocalFallback()).Local() || !strings.Contains(log.String(), "using a local lock") {
			t.Errorf("the lease is still local, or the log is %q", log.String())
		}
	})
}

func TestDoLogsAReleaseThatFails(t *testing.T) {
	store := memory.New()
	var log bytes.Buffer
	c, _ := connect(t, store, anylock.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	is(t, anylock.Do(t.Context(), c, "x", func(context.Context) error {
		store.SetDown(true)
		return nil
	}), nil)
	if !strings.Contains(log.String(), "release failed") {
		t.Errorf("the log is %q", log.String())
	}
}

func TestOnceInsideItselfIsADeadlock(t *testing.T) {
	c, _ := connect(t, memory.New())
	_, _, err := c.Once(t.Context(), "k", time.Hour, func(ctx context.Context) ([]byte, error) {
		result, _, err := c.Once(ctx, "k", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
		return result, err
	})
	is(t, err, anylock.ErrDeadlock)
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	for url, want := range map[string]string{
		"":                          "empty",
		"localhost:6379":            "scheme",
		"redis://u:hunter2@host":    `import _ "github.com/anylock/anylock/redis"`,
		"reddis://host":             "the nearest is redis://",
		"mem://?tll=5":              `the nearest is "t`,
		"mem://?ttl=5ms":            "from 100ms to 24h",
		"mem://?ttl=soon":           "not a duration",
		"mem://?namespace=a{b}":     "namespace",
		"mem://?tls_cert=cert.pem":  "tls_key",
		"mem://u:hunter2%zz@":       "escape",
		"mem://?password_file=none": "password_file",
	} {
		_, err := anylock.Open(t.Context(), url)
		is(t, err, anylock.ErrInvalid)
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("Open(%q) gave %q, which should have %q and no password", url, text, want)
		}
	}
}

func TestOnceRecordsThoughItsCallerHasGone(t *testing.T) {
	c, link := connect(t, memory.New())
	ctx, cancel := context.WithCancel(t.Context())
	_, _, err := c.Once(ctx, "k", time.Hour, func(context.Context) ([]byte, error) {
		cancel()
		link.resets.Store(2)
		return nil, nil
	})
	is(t, err, nil)
}

func TestOneResetAfterAnIdleTimeIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		link.latency = 80 * time.Millisecond
		time.Sleep(time.Hour)
		link.resets.Store(2) // an acquire, and its clean-up
		_, err := c.TryLock(t.Context(), "x")
		is(t, err, anylock.ErrUnavailable)
		synctest.Wait()
		if lock(t, c, "y", anylock.LocalFallback()).Local() {
			t.Error("the lease is local, though the store answers")
		}
	})
}

func TestAnAttemptThatCloseEndsSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, link := connect(t, memory.New())
		link.silent.Store(true)
		time.AfterFunc(time.Second, func() { c.Close() })
		_, err := c.TryLock(context.Background(), "x")
		is(t, err, anylock.ErrClosed)
		time.Sleep(2 * timeout) // for Close to return
	})
}

func TestALaterCallDoesNotInheritAPlaceAheadOfAFairOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, granted := memory.New(), make(chan string, 2)
		a, _ := connect(t, store)
		b, _ := connect(t, store)
		held := lock(t, b, "x")
		ctx, cancel := context.WithCancel(t.Context())
		for _, call := range []func(){
			func() { a.Lock(ctx, "x") },
			func() { lock(t, b, "x", anylock.Fair()); granted <- "fair" },
			func() { a.Lock(t.Context(), "x"); granted <- "later" },
			cancel,
			func() { b.Unlock(t.Context(), held) },
		} {
			go call()
			time.Sleep(time.Second)
		}
		if first := <-granted; first != "fair" {
			t.Errorf("the %s call was first", first)
		}
	})
}

type spanKey struct{}

// A tracedConn passes a Ping only if its context has the caller's value.
type tracedConn struct{ backend.Conn }

func (tracedConn) Ping(ctx context.Context) error {
	if ctx.Value(spanKey{}) == nil {
		return backend.ErrInvalid
	}
	return nil
}

func TestARequestOfOneCallerHasItsContextsValues(t *testing.T) {
	c, err := anylock.New(backend.Func(func(s backend.Settings) (backend.Conn, error) {
		conn, err := memory.New().Connect(s)
		return tracedConn{conn}, err
	}))
	is(t, err, nil)
	defer c.Close()
	is(t, c.Ping(context.WithValue(t.Context(), spanKey{}, "span")), nil)
}
