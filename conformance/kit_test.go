package conformance

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock/backend/cas"
)

// A brokenStore is in memory, and has at most one flaw.
type brokenStore struct {
	flaw    string
	mu      sync.Mutex
	records map[string]cas.Record
	writes  int
}

func (s *brokenStore) Get(_ context.Context, key string) (cas.Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records[key], nil
}

func (s *brokenStore) Swap(_ context.Context, r cas.Record) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.records[r.Key].Version != r.Version && (s.flaw != "upsert" || r.Version != "") {
		return "", cas.ErrConflict
	}
	if s.flaw == "check-then-write" {
		s.mu.Unlock()
		time.Sleep(10 * time.Millisecond)
		s.mu.Lock()
	}
	if s.writes++; s.flaw == "counter" {
		r.Version += "+"
	} else {
		r.Version = strconv.Itoa(s.writes)
	}
	s.records[r.Key] = r
	return r.Version, nil
}

func (s *brokenStore) Delete(_ context.Context, key, version string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.records[key].Version == version || s.flaw == "any-delete" {
		delete(s.records, key)
	}
	return nil
}

func (s *brokenStore) List(context.Context, string) ([]cas.Record, string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := slices.Collect(maps.Values(s.records))
	if s.flaw == "one-page" {
		all = all[:min(len(all), 500)]
	}
	return all, "", nil
}

func (*brokenStore) Close(context.Context) error { return nil }

func TestBrokenStoresFail(t *testing.T) {
	for _, want := range []struct{ flaw, testCase, failure string }{
		{"upsert", "Swap_needs_the_version", "creates a record which exists"},
		{"check-then-write", "Swap_has_one_winner", "two concurrent Swaps"},
		{"counter", "Swap_never_repeats_a_version", "came back"},
		{"any-delete", "Delete_needs_the_version", "after a Delete with an old version"},
		{"one-page", "List_has_every_record", "500 of 600"},
	} {
		s := &brokenStore{flaw: want.flaw, records: map[string]cas.Record{}}
		store := Store{Backend: cas.New(cas.Config{Name: want.flaw, Skew: time.Second, Open: func(context.Context, string) (cas.Store, error) { return s, nil }})}
		cases := methodsOf(store)
		r := try(t.Context(), store, "", cases[slices.IndexFunc(cases, func(c testCase) bool { return c.name == want.testCase })])
		if !strings.Contains(strings.Join(r.Failures, "\n"), want.failure) {
			t.Errorf("%s: the failures are %q, want one with %q", want.flaw, r.Failures, want.failure)
		}
	}
}
