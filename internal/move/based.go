package move

import (
	"context"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/optional"
)

// based is a store whose sequence numbers are higher by a base.
type based struct {
	optional.Conn
	base int64
}

func (b based) raise(seq int64) int64 {
	if seq == 0 {
		return 0
	}
	return seq + b.base
}

// lower returns a claim as the store knows it. A Seq that the store cannot have given must not become 0, which matches any.
func (b based) lower(cl backend.Claim) backend.Claim {
	if cl.Seq > b.base {
		cl.Seq -= b.base
	} else if cl.Seq != 0 {
		cl.Seq = backend.MaxSeq
	}
	return cl
}

func (b based) lowerAll(claims []backend.Claim) []backend.Claim { return mapped(claims, b.lower) }

func (b based) raiseStandings(report backend.Report[backend.Standing]) backend.Report[backend.Standing] {
	return func(i int, s backend.Standing, err error) {
		s.Seq = b.raise(s.Seq)
		if wait := s.Wait; wait != nil {
			s.Wait = func(ctx context.Context) (int64, error) {
				seq, err := wait(ctx)
				return b.raise(seq), err
			}
		}
		report(i, s, err)
	}
}

func (b based) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return b.Conn.Acquire(ctx, claims, b.raiseStandings(report))
}

func (b based) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return b.Conn.Check(ctx, b.lowerAll(claims), b.raiseStandings(report))
}

func (b based) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return b.Conn.Renew(ctx, b.lowerAll(claims), report)
}

func (b based) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return b.Conn.Release(ctx, b.lowerAll(claims), report)
}

func (b based) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	return b.Conn.Inspect(ctx, names, func(i int, entries []backend.Entry, err error) {
		entries = slices.Clone(entries)
		for j := range entries {
			entries[j].Seq = b.raise(entries[j].Seq)
		}
		report(i, entries, err)
	})
}

func (b based) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	return b.Conn.SetValue(ctx, b.lower(cl))
}

func (b based) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	return b.Conn.Remember(ctx, b.lower(cl), result, keep)
}

func (b based) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	return b.Conn.RememberAll(ctx, mapped(memos, func(m backend.Memo) backend.Memo {
		m.Claim = b.lower(m.Claim)
		return m
	}), report)
}

func (b based) Forget(ctx context.Context, cl backend.Claim) (bool, error) {
	return b.Conn.Forget(ctx, b.lower(cl))
}
