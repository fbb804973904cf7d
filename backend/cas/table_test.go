package cas_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/cas"
)

const skew = 2 * time.Second

// A table is a store in memory.
type table struct {
	mu      sync.Mutex
	records map[string]cas.Record
	writes  int
	largest int
}

// A line is one client's link to a table.
type line struct {
	*table
	latency, clockError time.Duration
	maxNames            int
	requests, opens     atomic.Int64
	hungUpTo            atomic.Int64          // the connections up to this number are silent
	expiring            atomic.Bool           // the credentials expire just after the next write
	replica             atomic.Pointer[table] // answers Peek if it is set
}

type connection struct {
	*line
	number int64
}

func (c connection) do(ctx context.Context, request func() error) error {
	if c.requests.Add(1); c.number <= c.hungUpTo.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	time.Sleep(c.latency / 2)
	defer time.Sleep(c.latency / 2)
	c.mu.Lock()
	defer c.mu.Unlock()
	return request()
}

func (c connection) Get(ctx context.Context, key string) (r cas.Record, err error) {
	err = c.do(ctx, func() error { r = c.records[key]; return nil })
	return r, err
}

func (c connection) Peek(ctx context.Context, key string) (r cas.Record, err error) {
	err = c.do(ctx, func() error {
		r = cmp.Or(c.replica.Load(), c.table).records[key]
		return nil
	})
	return r, err
}

func (c connection) Swap(ctx context.Context, r cas.Record) (string, error) {
	err := c.do(ctx, func() error {
		if c.records[r.Key].Version != r.Version {
			return cas.ErrConflict
		}
		c.writes, c.largest = c.writes+1, max(c.largest, len(r.Value))
		r.Version = fmt.Sprint(c.writes)
		if c.records[r.Key] = r; c.expiring.Swap(false) {
			return backend.ErrDenied
		}
		return nil
	})
	return r.Version, err
}

func (c connection) Delete(ctx context.Context, key, version string) error {
	return c.do(ctx, func() error {
		if c.records[key].Version == version {
			delete(c.records, key)
		}
		return nil
	})
}

// List has only keys, and three on a page.
func (c connection) List(ctx context.Context, cursor string) (records []cas.Record, next string, err error) {
	err = c.do(ctx, func() error {
		for _, key := range slices.Sorted(maps.Keys(c.records)) {
			if key > cursor && len(records) < 3 {
				records, next = append(records, cas.Record{Key: key}), key
			}
		}
		return nil
	})
	return records, next, err
}

func (c connection) Now(ctx context.Context) (now time.Time, err error) {
	err = c.do(ctx, func() error { now = time.Now().Add(c.clockError); return nil })
	return now, err
}

func (connection) Close(context.Context) error { return nil }

func (l *line) backend() backend.Backend {
	return cas.New(cas.Config{Name: "table", Skew: skew, MaxNames: l.maxNames, Open: func(context.Context, string) (cas.Store, error) {
		return connection{l, l.opens.Add(1)}, nil
	}})
}

func (l *line) connect(t *testing.T, opts ...anylock.ClientOption) *anylock.Client {
	c, err := anylock.New(l.backend(), opts...)
	is(t, err, nil)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func (s *table) connect(t *testing.T) *anylock.Client { return (&line{table: s}).connect(t) }

// names returns how many records there are besides the floor.
func (s *table) names() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.records) - 1
}

func (s *table) copy() *table {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &table{records: maps.Clone(s.records), writes: s.writes}
}

func (s *table) replace(old, with string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, r := range s.records {
		if bytes.Contains(r.Value, []byte(`"claims"`)) {
			s.records[key] = cas.Record{Key: key, Version: r.Version + "+", Value: bytes.Replace(r.Value, []byte(old), []byte(with), 1)}
		}
	}
}

func onTable(t *testing.T, test func(*testing.T, *table)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Second) }) // for the requests that are under way
		test(t, &table{records: map[string]cas.Record{}})
	})
}

func is(t *testing.T, err, want error) {
	if t.Helper(); !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func try(t *testing.T, c *anylock.Client, name string, want error, opts ...anylock.Option) *anylock.Lease {
	t.Helper()
	lease, err := c.TryLock(t.Context(), name, opts...)
	is(t, err, want)
	return lease
}
