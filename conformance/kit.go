package conformance

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/anylock/anylock/backend/cas"
)

// These call a cas.Store itself, since a flaw in one may take a rare race to show through the kit.
var storeMethods = []testCase{
	{name: "Swap_needs_the_version", run: swapNeedsTheVersion},
	{name: "Swap_has_one_winner", run: swapHasOneWinner},
	{name: "Swap_never_repeats_a_version", run: versionsNeverRepeat},
	{name: "Delete_needs_the_version", run: deleteNeedsTheVersion},
	{name: "List_has_every_record", run: listHasEveryRecord, loads: true},
}

// A kit is what cas.New returns.
type kit interface {
	OpenStore(ctx context.Context, namespace string) (_ cas.Store, prefix string, _ error)
}

func methodsOf(s Store) []testCase {
	b := s.Backend
	if p, err := parse(s.URL); err == nil {
		b, _ = p.open() // Every case reports a failure.
	}
	if _, ok := b.(kit); ok {
		return slices.Concat(storeMethods, methods)
	}
	return methods
}

// records are a trial's keys in a cas.Store.
type records struct {
	*trial
	cas    cas.Store
	prefix string
}

func (t *trial) records() records {
	b, _ := t.backend(t.store.URL).(kit)
	s, prefix, err := b.OpenStore(t.within(timeout), t.namespace)
	t.ok(err)
	t.cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		_ = s.Close(ctx)
	})
	return records{t, s, prefix}
}

// key spreads its numbers over the first digits, as digests are.
func (r records) key(i int) string { return fmt.Sprintf("%s%04x%036d", r.prefix, i*97%65536, i) }

// swap writes a value that no other write has.
func (r records) swap(key, version string) (next cas.Record, err error) {
	next = cas.Record{Key: key, Version: version, Value: []byte(rand.Text())}
	next.Version, err = r.cas.Swap(r.ctx, next)
	return next, err
}

func (r records) put(key, version string) cas.Record {
	next, err := r.swap(key, version)
	r.ok(err)
	r.expect(next.Version != "", "Swap returned no version")
	return next
}

func (r records) remove(old cas.Record) {
	if err := r.cas.Delete(r.ctx, old.Key, old.Version); !errors.Is(err, cas.ErrConflict) {
		r.ok(err)
	}
}

func (r records) has(want cas.Record, when string) {
	got, err := r.cas.Get(r.ctx, want.Key)
	r.ok(err)
	r.expect(got.Version == want.Version && bytes.Equal(got.Value, want.Value),
		"%s, Get gave the version %q and the value %.30q, want %q and %.30q", when, got.Version, got.Value, want.Version, want.Value)
}

func swapNeedsTheVersion(t *trial) {
	r := t.records()
	key := r.key(1)
	r.has(cas.Record{Key: key}, "before any write")
	first := r.put(key, "")
	second := r.put(key, first.Version)
	for version, what := range map[string]string{"": "Swap that creates a record which exists", first.Version: "Swap with an old version"} {
		_, err := r.swap(key, version)
		t.is(err, cas.ErrConflict, what)
		r.has(second, "after a "+what)
	}
	largest := cas.Record{Key: key, Version: second.Version, Value: bytes.Repeat([]byte(`{"a"}`), cas.MaxValue/5)}
	var err error
	largest.Version, err = r.cas.Swap(t.ctx, largest)
	t.ok(err)
	r.has(largest, "after a Swap of MaxValue bytes")
	r.remove(largest)
	_, err = r.swap(key, largest.Version)
	t.is(err, cas.ErrConflict, "Swap of a record that was deleted")
}

func swapHasOneWinner(t *trial) {
	r := t.records()
	for i := range 10 {
		last := cas.Record{Key: r.key(i)}
		for range 2 { // It is created, and then replaced.
			var winner atomic.Pointer[cas.Record]
			t.together(8, func(int) {
				if next, err := r.swap(last.Key, last.Version); !errors.Is(err, cas.ErrConflict) {
					t.ok(err)
					t.expect(winner.CompareAndSwap(nil, &next), "two concurrent Swaps of the version %q succeeded", last.Version)
				}
			})
			t.expect(winner.Load() != nil, "all concurrent Swaps of the version %q gave ErrConflict", last.Version)
			last = *winner.Load()
			r.has(last, "after concurrent Swaps")
		}
	}
}

func versionsNeverRepeat(t *trial) {
	r, seen := t.records(), map[string]bool{}
	for range 3 {
		last := cas.Record{Key: r.key(1)}
		for range 3 {
			last = r.put(last.Key, last.Version)
			t.expect(!seen[last.Version], "the version %q came back, so a late Swap could overwrite a later record", last.Version)
			seen[last.Version] = true
		}
		r.remove(last)
	}
}

func deleteNeedsTheVersion(t *trial) {
	r := t.records()
	first := r.put(r.key(1), "")
	second := r.put(first.Key, first.Version)
	r.remove(first)
	r.has(second, "after a Delete with an old version")
	r.remove(second)
	r.has(cas.Record{Key: first.Key}, "after a Delete")
	third := r.put(first.Key, "")
	r.remove(second)
	r.has(third, "after a Delete with the version of a record that was deleted before")
}

func listHasEveryRecord(t *trial) {
	const workers, total = 8, 600 // more than a page
	r, listed := t.records(), map[string]bool{}
	t.together(workers, func(worker int) {
		for i := worker; i < total; i += workers {
			r.put(r.key(i), "")
		}
	})
	for cursor, first := "", true; first || cursor != ""; first = false {
		page, next, err := r.cas.List(t.ctx, cursor)
		t.ok(err)
		for i := range page {
			listed[page[i].Key] = true
		}
		cursor = next
	}
	for i := range total {
		t.expect(listed[r.key(i)], "List gave %d of %d records", len(listed), total)
	}
	t.expect(len(listed) == total, "List gave %d records of another prefix", len(listed)-total)
}
