// Package cashooks lets the simulator run package cas on a clock of its own.
package cashooks

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
)

// A Backend is what cas.New returns.
type Backend interface {
	ConnectOn(Machine, backend.Settings) (backend.Conn, error)
}

// A Machine has a process's clocks and its chance.
type Machine interface {
	// Now is monotonic. Wall may be wrong, but goes on while the machine is suspended.
	Now() time.Time
	Wall() time.Time
	// Sleep is as pace.Sleep.
	Sleep(ctx context.Context, d time.Duration, wake <-chan struct{})
	// UpTo returns a random time below d, which is positive.
	UpTo(d time.Duration) time.Duration
}

// Real is the Machine that this process runs on.
type Real struct{}

// Now implements Machine.
func (Real) Now() time.Time { return time.Now() }

// Wall implements Machine.
func (Real) Wall() time.Time { return time.Now().Round(0) }

// Sleep implements Machine.
func (Real) Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	pace.Sleep(ctx, d, wake)
}

// UpTo implements Machine.
func (Real) UpTo(d time.Duration) time.Duration { return rand.N(d) }
