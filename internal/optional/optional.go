// Package optional gives a driver the optional interfaces that it lacks, for code that wraps any driver.
package optional

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock/backend"
)

// A Conn has all that a driver can have.
type Conn interface {
	backend.Conn
	backend.Recorder
	backend.Archive
	backend.Auditor
	backend.Disconnecter
}

// Complete returns conn with a stand-in for each interface that it lacks. timeout is the client's.
func Complete(conn backend.Conn, timeout time.Duration) Conn {
	type complete struct {
		backend.Conn
		backend.Recorder
		backend.Archive
		backend.Auditor
		backend.Disconnecter
	}
	late := &lateCloser{Conn: conn, timeout: timeout}
	return complete{late, or[backend.Recorder](conn, oneByOne{conn}), Archive(conn),
		or[backend.Auditor](conn, noAudit{}), or[backend.Disconnecter](conn, late)}
}

// Archive returns conn, or else an Archive whose methods give ErrNoArchive.
func Archive(conn backend.Conn) backend.Archive { return or[backend.Archive](conn, noArchive{}) }

func or[T any](conn backend.Conn, standIn T) T {
	if own, ok := conn.(T); ok {
		return own
	}
	return standIn
}

// ErrNoArchive also matches backend.ErrInvalid, so that nothing retries it.
var ErrNoArchive = fmt.Errorf("%w: %w: the driver cannot list or remove the results of Once", backend.ErrInvalid, errors.ErrUnsupported)

type noArchive struct{}

func (noArchive) ResultNames(context.Context, string, string) ([]string, string, error) {
	return nil, "", ErrNoArchive
}

func (noArchive) ReadResults(context.Context, []string, backend.Report[backend.Archived]) error {
	return ErrNoArchive
}

func (noArchive) Forget(context.Context, backend.Claim) (bool, error) { return false, ErrNoArchive }

type noAudit struct{}

func (noAudit) Residue(context.Context) ([]string, error) { return nil, nil }
func (noAudit) Purge(context.Context) error               { return nil }

// oneByOne is a Recorder that makes a call for each item.
type oneByOne struct{ conn backend.Conn }

func each(n int, do func(i int)) error {
	var calls errgroup.Group
	calls.SetLimit(4) // Several batches are in flight, and each call may take a connection.
	for i := range n {
		calls.Go(func() error {
			do(i)
			return nil
		})
	}
	return calls.Wait()
}

func (o oneByOne) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return each(len(names), func(i int) {
		result, found, err := o.conn.Recall(ctx, names[i])
		report(i, backend.Recalled{Result: result, Found: found}, err)
	})
}

func (o oneByOne) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	return each(len(memos), func(i int) {
		held, err := o.conn.Remember(ctx, memos[i].Claim, memos[i].Result, memos[i].Keep)
		report(i, backend.Remembered{Held: held}, err)
	})
}

// A lateCloser is a Disconnecter that puts off Close until the claims have expired, if Close would free them.
type lateCloser struct {
	backend.Conn
	timeout time.Duration
	longest atomic.Int64 // of the TTLs that the store has applied
}

func (c *lateCloser) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return c.Conn.Acquire(ctx, claims, func(i int, s backend.Standing, err error) {
		ttl := int64(max(s.TTL, claims[i].TTL))
		for seen := c.longest.Load(); seen < ttl && !c.longest.CompareAndSwap(seen, ttl); {
			seen = c.longest.Load()
		}
		report(i, s, err)
	})
}

func (c *lateCloser) Disconnect(ctx context.Context) error {
	if !c.Info().Sessions {
		return c.Close(ctx)
	}
	time.AfterFunc(time.Duration(c.longest.Load()), func() {
		ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
		defer cancel()
		_ = c.Close(ctx) // Nobody is left to tell.
	})
	return nil
}
