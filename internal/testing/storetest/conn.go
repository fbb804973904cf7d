package storetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
)

// Backend returns the backend of a URL.
func Backend(t testing.TB, url string) backend.Backend {
	t.Helper()
	target, err := dsn.Parse(url, &dsn.Options{})
	Must(t, err)
	b, err := target.Driver.Open(target.URL)
	Must(t, err)
	return b
}

// Connect returns a driver's connection, with no client above it, that lives until the test ends.
func Connect(t testing.TB, b backend.Backend, namespace string) backend.Conn {
	t.Helper()
	conn := connect(t, b, namespace, time.Minute)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = conn.Close(ctx)
	})
	return conn
}

func connect(t testing.TB, b backend.Backend, namespace string, ttl time.Duration) backend.Conn {
	t.Helper()
	conn, err := b.Connect(backend.Settings{Namespace: namespace, TTL: ttl, Timeout: 20 * time.Second})
	Must(t, err)
	Must(t, conn.Ping(Within(t)))
	return conn
}

// Claims returns a new exclusive claim on each name.
func Claims(names ...string) []backend.Claim {
	claims := make([]backend.Claim, len(names))
	for i, name := range names {
		var id [16]byte
		_, _ = rand.Read(id[:]) // never fails
		claims[i] = backend.Claim{Name: name, Holds: 1,
			Details: backend.Details{ID: fmt.Sprintf("%x", id), Limit: 1, TTL: time.Minute, Since: time.Now()}}
	}
	return claims
}

// FullBatch returns backend.MaxBatch claims on different names that start with prefix.
func FullBatch(prefix string) []backend.Claim {
	names := make([]string, backend.MaxBatch)
	for i := range names {
		names[i] = fmt.Sprint(prefix, "-", i)
	}
	return Claims(names...)
}

// Call calls a batch method of a driver's, and returns each item's result and all the errors.
func Call[T, R any](ctx context.Context, method func(context.Context, []T, backend.Report[R]) error, items []T) ([]R, error) {
	results, errs := make([]R, len(items)), make([]error, len(items))
	err := method(ctx, slices.Clone(items), func(i int, result R, err error) { results[i], errs[i] = result, err })
	return results, errors.Join(append(errs, err)...)
}

// Acquire queues claims, and gives each its Ref and Seq as a client would.
func Acquire(t testing.TB, conn backend.Conn, claims []backend.Claim) []backend.Standing {
	t.Helper()
	standings, err := Call(Within(t), conn.Acquire, claims)
	Must(t, err)
	for i, s := range standings {
		claims[i].Ref, claims[i].Seq = s.Ref, s.Seq
	}
	return standings
}

// RenewsAndReleases checks that a driver renews and releases a granted claim at once, whatever
// else it has been asked to do.
func RenewsAndReleases(t testing.TB, conn backend.Conn, held []backend.Claim) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	if renewals, err := Call(ctx, conn.Renew, held); err != nil || !renewals[0].Alive {
		t.Fatalf("Renew gave %+v and the error %v", renewals[0], err)
	}
	if found, err := Call(ctx, conn.Release, held); err != nil || !found[0] {
		t.Fatalf("Release gave %t and the error %v", found[0], err)
	}
}

// Flood makes n calls at once, and returns when they have had time to get stuck. They end with the test.
func Flood(t testing.TB, n int, call func(ctx context.Context, i int)) {
	ctx := Within(t)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { call(ctx, i) })
	}
	t.Cleanup(calls.Wait)
	time.Sleep(500 * time.Millisecond)
}
