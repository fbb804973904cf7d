// Package storetest has what the tests of anylock's own drivers share.
package storetest

import (
	"strings"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testing/servers"
)

// Store describes running servers to the conformance suite.
func Store(name string, s *servers.Store, faults ...conformance.Fault) conformance.Store {
	store := conformance.Store{Name: name, URL: s.URL(), Faults: faults}
	redirects := s.Kind == servers.RedisSentinel || s.Kind == servers.RedisCluster || s.Kind == servers.MongoDB && len(s.Nodes) > 1
	if !redirects {
		store.Addrs = s.Addrs()
	}
	return store
}

// Open returns a client that lives until the test ends.
func Open(t testing.TB, url string, opts ...anylock.ClientOption) *anylock.Client {
	t.Helper()
	if !strings.Contains(url, "timeout=") { // a server that has just started can be slow
		opts = append([]anylock.ClientOption{longTimeout}, opts...)
	}
	c, err := anylock.Open(t.Context(), url, opts...)
	Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Check runs the conformance cases that need no fault.
func Check(t *testing.T, url string) {
	t.Helper()
	results, err := conformance.Check(t.Context(), url, nil)
	Must(t, err)
	for _, r := range results {
		for _, failure := range r.Failures {
			t.Errorf("%s: %s", r.Case, failure)
		}
	}
}
