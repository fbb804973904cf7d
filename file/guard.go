package file

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/anylock/anylock/internal/pace"
)

// A purpose is why a guard is wanted.
type purpose int

const (
	toEdit purpose = iota
	toAcquire
	toRenew
)

// A guard keeps other goroutines and processes out of a stripe.
//
// It is never taken from a process that has it, however long that is stopped: when it
// went on, that process would write back what it had read before.
type guard struct {
	turn     chan struct{} // lets only one of this client's goroutines try the file
	renewals atomic.Int32  // that have the turn or wait for it
	shutOut  atomic.Bool   // the last try found the file locked
}

// locked runs do while it has the stripe's guard.
func (s *stripe) locked(ctx context.Context, p purpose, do func() error) error {
	if deadline, ok := ctx.Deadline(); ok { // it gives up a little early, so that the caller still hears why
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*19/20)
		defer cancel()
	}
	if p == toRenew {
		s.guard.renewals.Add(1)
		defer s.guard.renewals.Add(-1)
	}
	if !s.guard.takeTurn(ctx, p) {
		return s.whyBusy(ctx)
	}
	defer func() { <-s.guard.turn }()
	file, err := s.lockGuardFile(ctx, p)
	if err != nil {
		return err
	}
	return errors.Join(do(), file.Unlock())
}

// takeTurn lets renewals go before acquires. A client thus takes no more locks once it
// is fully busy with keeping those that it has.
func (g *guard) takeTurn(ctx context.Context, p purpose) bool {
	for ctx.Err() == nil {
		select {
		case g.turn <- struct{}{}:
			if p != toAcquire || g.renewals.Load() == 0 {
				return true
			}
			<-g.turn
		case <-ctx.Done():
		}
	}
	return false
}

// lockGuardFile polls, since a wait in the kernel cannot be cancelled. Its pauses grow,
// or else many waiting processes would leave no CPU to the one that has the guard.
func (s *stripe) lockGuardFile(ctx context.Context, p purpose) (*flock.Flock, error) {
	longestPause := 20 * time.Millisecond
	if p == toRenew {
		longestPause = 4 * time.Millisecond
	}
	file := flock.New(s.guardPath(), flock.SetFlag(os.O_RDONLY))
	for pause := 200 * time.Microsecond; ctx.Err() == nil; pause = min(2*pause, longestPause) {
		locked, err := file.TryLock()
		if errors.Is(err, fs.ErrNotExist) {
			if err = s.folder.ensure(s.guardPath()); err == nil {
				locked, err = file.TryLock()
			}
		}
		if s.guard.shutOut.Store(!locked && err == nil); locked || err != nil {
			return file, err
		}
		pace.Sleep(ctx, pause/2+rand.N(pause/2), nil)
	}
	return nil, s.whyBusy(ctx)
}

func (s *stripe) guardPath() string { return filepath.Join(s.dir, "guard") }

func (s *stripe) whyBusy(ctx context.Context) error {
	switch {
	case s.guard.shutOut.Load():
		return fmt.Errorf("another process, which may be stopped, keeps %s locked: %w", s.guardPath(), ctx.Err())
	case s.guard.renewals.Load() > 0:
		return fmt.Errorf("the client is busy renewing the locks that it holds: %w", ctx.Err())
	}
	return ctx.Err()
}
