package move

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dial"
)

var errUnreported = errors.New("the driver gave no result")

// A method is one of a driver's that takes a batch.
type method[T, R any] func(context.Context, []T, backend.Report[R]) error

// call calls a method unless the batch is empty, and reports each item exactly once.
func call[T, R any](ctx context.Context, m method[T, R], items []T, report backend.Report[R]) {
	if len(items) == 0 {
		return
	}
	reported := make([]bool, len(items))
	err := m(ctx, items, func(i int, result R, err error) {
		reported[i] = true
		report(i, result, err)
	})
	for i := range items {
		if !reported[i] {
			var none R
			report(i, none, cmp.Or(err, errUnreported))
		}
	}
}

// linger is how long the items that are ready for their next step wait for the rest of their batch.
const linger = 20 * time.Millisecond

// pipe gives second the items that first passes on. They usually go together when first returns,
// but an item that hangs, as on a shard that is down, does not hold up the others.
func pipe[T any](first func(pass func(T)), second func([]T)) {
	var mu sync.Mutex
	var ready []T
	var timer *time.Timer
	var flushes sync.WaitGroup
	flush := func() {
		defer flushes.Done()
		mu.Lock()
		items := ready
		ready = nil
		mu.Unlock()
		second(items)
	}
	first(func(item T) {
		mu.Lock()
		defer mu.Unlock()
		if ready = append(ready, item); len(ready) == 1 {
			flushes.Add(1)
			timer = time.AfterFunc(linger, flush)
		}
	})
	if timer != nil && timer.Stop() {
		flush()
	}
	flushes.Wait()
}

// together runs functions at the same time, and waits for them.
func together(functions ...func()) {
	var running sync.WaitGroup
	for i, f := range functions {
		if i == len(functions)-1 {
			f()
		} else {
			running.Go(f)
		}
	}
	running.Wait()
}

func mapped[T, U any](items []T, f func(T) U) []U {
	results := make([]U, len(items))
	for i, item := range items {
		results[i] = f(item)
	}
	return results
}

// kindOf is a driver's Classify, with what the client knows besides.
func kindOf(conn backend.Conn, err error) error {
	switch {
	case errors.Is(err, backend.ErrInvalid):
		return backend.ErrInvalid
	case errors.Is(err, backend.ErrDenied), dial.RefusedCertificate(err.Error()):
		return backend.ErrDenied
	}
	return conn.Classify(err)
}

// refuses says whether an error of a driver's is one that a retry cannot mend.
func refuses(conn backend.Conn, err error) bool {
	return !errors.Is(kindOf(conn, err), backend.ErrUnavailable)
}
