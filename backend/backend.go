// Package backend is the interface between anylock and a store.
//
// A lock is a queue of claims, and a driver keeps such queues and does nothing
// else. Checking input, reentrancy, batching, scheduling renewals, retries and
// clean-up are done above it.
//
// A claim is granted when the claims up to and including it number no more than the smallest Limit
// among them; see [Grant]. That is safe only if no claim enters a queue ahead of a granted one, no two
// claims on a name tie (but see Info.GroupsSharers), and a grant checks that the claim itself is still
// there.
//
// The interfaces here grow only through new, optional ones.
package backend

import (
	"context"
	"errors"
	"time"
)

// The kinds of error that a driver can tell apart. Package anylock exports the
// same values.
var (
	ErrUnavailable = errors.New("store unavailable")
	ErrDenied      = errors.New("access denied")
	ErrInvalid     = errors.New("invalid argument")
)

// A Backend is a store, and the way to reach it. Any number of clients may
// connect to one.
type Backend interface {
	// Connect returns one client's connection. It does not wait for the store.
	Connect(Settings) (Conn, error)
}

// Func makes a Backend of a function.
type Func func(Settings) (Conn, error)

// Connect calls f.
func (f Func) Connect(s Settings) (Conn, error) { return f(s) }

// Settings are those of a client's settings that concern its driver.
type Settings struct {
	// Namespace is the prefix of all that the client stores. It may be empty,
	// and has only letters, digits and the characters _ - . : and /.
	Namespace string
	// TTL is the client's default. Each claim carries its own.
	TTL time.Duration
	// Timeout is the longest time for one attempt at the store.
	Timeout time.Duration
}

// A Conn is one client's use of a store.
//
// Its methods are called concurrently. Each ctx has a deadline, and the method
// must return when that passes. It need not retry.
//
// The methods that take a batch give each item's result to report, as soon as
// they have it, so that one item's trouble does not fail or delay the rest.
// The error they return is the result of every item that they did not report.
type Conn interface {
	// Info describes the driver.
	Info() Info

	// Ping checks the connection and the credentials.
	Ping(ctx context.Context) error

	// Acquire puts each claim at the back of its name's queue. A claim that is
	// not granted and has NoWait set may be left out and reported Absent.
	//
	// A batch has at most MaxBatch claims, and no two of them on one name unless
	// Info allows it. A claim is given to Acquire once. After an error it is given
	// to Release.
	Acquire(ctx context.Context, claims []Claim, report Report[Standing]) error

	// Check reports where up to MaxBatch waiting claims stand. It may read from a
	// replica that is a moment behind, and so report as Waiting a claim that another
	// Conn has just removed or let through.
	Check(ctx context.Context, claims []Claim, report Report[Standing]) error

	// Renew extends up to MaxRenewBatch claims, waiting or granted, by their TTL.
	// It never brings back a claim that has expired or been removed.
	Renew(ctx context.Context, claims []Claim, report Report[Renewal]) error

	// Release removes up to MaxBatch claims, waiting or granted, and reports
	// whether each was there. It is safe to repeat.
	//
	// A claim that has no Ref must be found by its Name and ID. Either its
	// Acquire failed, or it is any client's claim, with the ID that Inspect gave,
	// or it was made up to see whether the store answers.
	Release(ctx context.Context, claims []Claim, report Report[bool]) error

	// Inspect reports the queues of up to MaxBatch names, each in order.
	Inspect(ctx context.Context, names []string, report Report[[]Entry]) error

	// Names returns a page of the names that start with prefix and may have
	// claims, in any order and perhaps with repeats. The cursor is empty for
	// the first page, and next is empty after the last.
	Names(ctx context.Context, prefix, cursor string) (names []string, next string, err error)

	// SetValue replaces the stored Value of a granted claim with claim.Value,
	// and keeps its place, Seq and expiry. It says whether the claim still has
	// the grant numbered Seq, and changes nothing if not. It is safe to repeat.
	// It should store Since too, or a holder's age includes its wait.
	SetValue(ctx context.Context, claim Claim) (held bool, err error)

	// Remember stores a result of up to MaxResult, perhaps empty, under the name of
	// an exclusive claim, in place of any earlier one. It does so in one step with
	// a check that the claim still has the grant numbered Seq, and says whether it
	// had. The result lasts for at least keep, which is whole milliseconds from
	// MinKeep to MaxKeep, and is then removed without being asked for. It is safe to
	// repeat.
	Remember(ctx context.Context, claim Claim, result []byte, keep time.Duration) (held bool, err error)

	// Recall returns the result stored under a name, unless it has expired. It
	// sees every Remember that had succeeded before it was called. Results are
	// no part of Inspect or Names.
	Recall(ctx context.Context, name string) (result []byte, found bool, err error)

	// Classify returns ErrDenied or ErrInvalid for an error of the other methods
	// that a retry cannot mend, and otherwise ErrUnavailable.
	Classify(err error) error

	// Close ends the connection's sessions and goroutines, and closes the store
	// client if the driver made it.
	Close(ctx context.Context) error
}

// A Disconnecter is a Conn whose Close would free the claims that are left, as that of
// a driver with Sessions does. A client that must leave a claim to expire calls
// Disconnect in place of Close. If a driver with Sessions lacks it, the client puts off
// Close until the claim's TTL has passed.
type Disconnecter interface {
	// Disconnect is Close, except that the store keeps each claim that has not been
	// released until it expires, as it would after a crash.
	Disconnect(ctx context.Context) error
}

// An Auditor is a Conn that lets the conformance suite check that nothing is left
// behind, and clean up after itself.
type Auditor interface {
	// Residue describes each thing that the namespace has in the store, apart
	// from its fixed set of counters.
	Residue(ctx context.Context) ([]string, error)

	// Purge removes all that the namespace has in the store, counters included.
	// It is only called for a namespace that the suite made up.
	Purge(ctx context.Context) error
}

// A Report takes the result of a batch's item i. It is called at most once for
// each item, from any goroutine, before the method that was given it returns.
type Report[T any] func(i int, result T, err error)

// Info describes a driver.
type Info struct {
	// Name is the backend's name in errors and logs, such as "redis".
	Name string
	// Sessions is set if claims share a session, which keeps alive even a claim
	// that nobody renews. A failed Release is then repeated until it succeeds,
	// not only until the claim's TTL has passed. Such a driver must also see to
	// it that an Acquire which reaches the store after the claim's Release
	// leaves nothing behind for longer than one TTL.
	Sessions bool
	// OrdersClaims is set if Acquire takes a batch with several claims on one
	// name, and queues them in the batch's order. Without it such claims go in
	// concurrent calls.
	OrdersClaims bool
	// GroupsSharers is for a driver that cannot set OrdersClaims. It is set if Acquire takes a batch with
	// several claims on one name when no claim of the batch is exclusive. Those may queue in any order.
	// They may even tie, if their own client breaks the tie by ID, sees all of them before it grants any,
	// and no other claim can come between them.
	GroupsSharers bool
}
