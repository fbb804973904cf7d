package conformance

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
)

// A tap counts a client's calls to its driver, and can hold them back.
type tap struct {
	backend.Conn
	calls atomic.Int64
	cut   atomic.Bool
}

func (p *tap) pass(ctx context.Context, call func() error) error {
	for p.calls.Add(1); p.cut.Load(); time.Sleep(5 * time.Millisecond) {
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return call()
}

func (p *tap) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return p.pass(ctx, func() error { return p.Conn.Acquire(ctx, claims, report) })
}

func (p *tap) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return p.pass(ctx, func() error { return p.Conn.Check(ctx, claims, report) })
}

func (p *tap) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return p.pass(ctx, func() error { return p.Conn.Renew(ctx, claims, report) })
}

func (p *tap) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return p.pass(ctx, func() error { return p.Conn.Release(ctx, claims, report) })
}

func (p *tap) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (held bool, err error) {
	err = p.pass(ctx, func() (err error) {
		held, err = p.Conn.Remember(ctx, cl, result, keep)
		return err
	})
	return held, err
}
