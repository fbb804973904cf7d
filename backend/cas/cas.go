// Package cas makes a backend of any store that has a linearizable get and a compare-and-swap.
//
// A driver implements [Store] and gives it to [New]. The package does the rest: queues, tokens, expiry,
// the records of Once, clean-up, and reconnecting. docs/drivers.md is a tutorial, and docs/cas.md has
// the stored format and the limits.
//
// # Clocks
//
// A dead holder's claim is removed by the next client that needs the lock, in one of two ways. A waiter
// removes a claim that it has seen unrenewed for its TTL, which needs no agreement between clocks. But a
// process that tries once cannot watch for so long. So each renewal also stores the claim's expiry, and any client
// removes a claim whose expiry is more than [Config.Skew] ago. Those times are read from the store if it is a
// [Clock]. Otherwise exclusion depends on the clients' wall clocks being within Skew of each other.
package cas

import (
	"context"
	"errors"
	"time"

	"github.com/anylock/anylock/backend"
)

// MaxValue is the most bytes in a record's value.
const MaxValue = 240 << 10

// ErrConflict says that a write changed nothing, because the record did not have the given version.
var ErrConflict = errors.New("the record has changed")

// A Store is a connection to a store of versioned records.
//
// Its methods are called concurrently, and must return when ctx ends. An error that a retry cannot mend
// should wrap [backend.ErrDenied] or [backend.ErrInvalid].
type Store interface {
	// Get returns a record with every write that had succeeded before it was called. The
	// Version of a missing one is empty, and Key may be left out.
	Get(ctx context.Context, key string) (Record, error)

	// Swap stores r if the record still has r.Version, or is still missing if that is empty, and returns the new
	// version. It gives ErrConflict only if nothing was written, so turn off any retries in the store's client.
	Swap(ctx context.Context, r Record) (version string, err error)

	// Delete removes a record if it has the version. Otherwise it does nothing, and may give ErrConflict.
	Delete(ctx context.Context, key, version string) error

	// List returns a page of up to some hundreds of the records that were written under the prefix that
	// the Store was opened with, in any order and perhaps with repeats. They need have only their Key. The
	// cursor is empty for the first page, and next is empty after the last. Another client may pass next
	// as its cursor, however much later.
	List(ctx context.Context, cursor string) (records []Record, next string, err error)

	// Close closes the store's client if Open made it.
	Close(ctx context.Context) error
}

// A Record is what the store has under a key.
type Record struct {
	// Key is the Store's prefix and 40 hexadecimal digits, unless it is from [Config.PlainKey].
	Key string
	// Version must never come back for a key, even after a Delete. A digest of Value will do, since no two
	// writes have the same Value.
	Version string
	// Value is ASCII text.
	Value []byte
	// Lease is used only with [Config.PlainKey].
	Lease Lease
}

// A Lease is the part of a record in which another lock library looks for its holder. That library must leave
// the Value alone, and take a lock only if Holder is empty or Renewed has not changed for TTL.
type Lease struct {
	Holder  string
	Renewed time.Time
	TTL     time.Duration
}

// A Clock is a Store that can tell the time, so that the clients' wall clocks do not matter.
type Clock interface {
	Now(ctx context.Context) (time.Time, error)
}

// A Watcher is a Store that can wake waiters. Without it they poll.
type Watcher interface {
	// Watch calls changed once it is watching a key, and after each write of it, until ctx ends or it fails.
	// A write that it misses delays a waiter by a second.
	Watch(ctx context.Context, key string, changed func()) error
}

// A Peeker is a Store that has a read which is cheaper than Get. That is used wherever an old answer is safe.
type Peeker interface {
	// Peek is Get, except that during a failover it may return an earlier state of the record.
	Peek(ctx context.Context, key string) (Record, error)
}

// Config describes a store. Name, Open and Skew are required.
type Config struct {
	// Name is the backend's name in errors and logs.
	Name string

	// Open connects. The prefix stands for the client's namespace, and has lower-case letters, digits, - and dots.
	// Open is called for the first request, and again when a Store has stopped answering or is refused. So a
	// driver that reads its credentials here lets them rotate. ctx does not outlast the call.
	Open func(ctx context.Context, prefix string) (Store, error)

	// Skew is the most by which two readings of the time may disagree: those of the store's servers if it is a
	// Clock, and otherwise those of the clients. A dead holder's lock may outlast its TTL by as much, and so may a result.
	Skew time.Duration

	// Requests bounds each of a client's four kinds of concurrent request: renewals, releases, clean-up, and
	// all others. The default is 16.
	Requests int

	// MaxNames is how many names one client may hold or wait for, since each costs a write in every quarter
	// of its TTL. The default is 2,500.
	MaxNames int

	// PlainKey, if it is set, returns the key at which another library locks a name, or "" if there is none.
	// That library and anylock then exclude each other through [Record.Lease].
	PlainKey func(namespace, name string) string
}

// New returns the backend of a store.
func New(config Config) backend.Backend { return kit(config) }
