package conformance

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/optional"
)

// A tap stands between a client and its driver. It counts their requests, and can delay them or
// hold them back.
type tap struct {
	backend.Conn
	latency         time.Duration // of a round trip
	oneClaimPerName bool          // it hides the driver's OrdersClaims and GroupsSharers

	calls    atomic.Int64
	claims   atomic.Int64 // that were given to Acquire
	cut      atomic.Bool
	obstacle atomic.Pointer[obstacle]
}

// wrap returns conn behind the tap. The result has the optional methods that conn has, since the
// client works in other ways without them.
func (p *tap) wrap(conn backend.Conn) backend.Conn {
	p.Conn = conn
	d, disconnects := conn.(backend.Disconnecter)
	r, records := conn.(backend.Recorder)
	switch {
	case disconnects && records:
		return struct {
			recordingTap
			backend.Disconnecter
		}{recordingTap{p, r}, d}
	case disconnects:
		return struct {
			*tap
			backend.Disconnecter
		}{p, d}
	case records:
		return recordingTap{p, r}
	}
	return p
}

// A recordingTap is the tap of a driver that is a backend.Recorder.
type recordingTap struct {
	*tap
	recorder backend.Recorder
}

func (p recordingTap) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return passBatch(ctx, p.tap, methodRecall, p.recorder.RecallAll, names, report)
}

func (p recordingTap) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	return passBatch(ctx, p.tap, methodRemember, p.recorder.RememberAll, memos, report)
}

// A tap is always an Archive, since one that is not supported says so in its errors.

func (p *tap) ResultNames(ctx context.Context, prefix, cursor string) (names []string, next string, err error) {
	err = p.pass(ctx, methodNames, func() (err error) {
		names, next, err = optional.Archive(p.Conn).ResultNames(ctx, prefix, cursor)
		return err
	})
	return names, next, err
}

func (p *tap) ReadResults(ctx context.Context, names []string, report backend.Report[backend.Archived]) error {
	return passBatch(ctx, p, methodRecall, optional.Archive(p.Conn).ReadResults, names, report)
}

func (p *tap) Forget(ctx context.Context, cl backend.Claim) (held bool, err error) {
	err = p.pass(ctx, methodRemember, func() (err error) {
		held, err = optional.Archive(p.Conn).Forget(ctx, cl)
		return err
	})
	return held, err
}

// obstruct puts an obstacle in the way of all later requests.
func (p *tap) obstruct(o obstacle) { p.obstacle.Store(&o) }

func (p *tap) pass(ctx context.Context, m method, call func() error) error {
	for p.calls.Add(1); p.cut.Load(); {
		if err := delay(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
	travel := func() error {
		if err := delay(ctx, p.latency/2); err != nil {
			return err
		}
		defer p.delayReply(ctx)
		return call()
	}
	if o := p.obstacle.Load(); o != nil {
		return (*o)(ctx, m, travel)
	}
	return travel()
}

// delayReply does not lose a reply whose ctx ends. The driver has seen it, and would disagree with
// the client about what is in the store.
func (p *tap) delayReply(ctx context.Context) { _ = delay(ctx, p.latency/2) }

// delay waits for d, unless ctx ends first.
func delay(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// passBatch is pass for a method that reports its results. They are part of the reply, and so are
// delayed with it.
func passBatch[Q, R any](ctx context.Context, p *tap, m method, call func(context.Context, []Q, backend.Report[R]) error, items []Q, report backend.Report[R]) error {
	if p.latency == 0 {
		return p.pass(ctx, m, func() error { return call(ctx, items, report) })
	}
	var replies sync.WaitGroup
	defer replies.Wait()
	return p.pass(ctx, m, func() error {
		return call(ctx, items, func(i int, result R, err error) {
			replies.Go(func() {
				p.delayReply(ctx)
				report(i, result, err)
			})
		})
	})
}

// delayWakeUps makes the store's word to a waiter take as long as a reply.
func (p *tap) delayWakeUps(report backend.Report[backend.Standing]) backend.Report[backend.Standing] {
	return func(i int, s backend.Standing, err error) {
		if wait := s.Wait; wait != nil {
			s.Wait = func(ctx context.Context) (int64, error) {
				defer p.delayReply(ctx)
				return wait(ctx)
			}
		}
		report(i, s, err)
	}
}

func (p *tap) Info() backend.Info {
	info := p.Conn.Info()
	info.OrdersClaims = info.OrdersClaims && !p.oneClaimPerName
	info.GroupsSharers = info.GroupsSharers && !p.oneClaimPerName
	return info
}

func (p *tap) Ping(ctx context.Context) error {
	return p.pass(ctx, methodPing, func() error { return p.Conn.Ping(ctx) })
}

func (p *tap) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	p.claims.Add(int64(len(claims)))
	return passBatch(ctx, p, methodAcquire, p.Conn.Acquire, claims, p.delayWakeUps(report))
}

func (p *tap) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return passBatch(ctx, p, methodCheck, p.Conn.Check, claims, p.delayWakeUps(report))
}

func (p *tap) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return passBatch(ctx, p, methodRenew, p.Conn.Renew, claims, report)
}

func (p *tap) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return passBatch(ctx, p, methodRelease, p.Conn.Release, claims, report)
}

func (p *tap) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	return passBatch(ctx, p, methodInspect, p.Conn.Inspect, names, report)
}

func (p *tap) Names(ctx context.Context, prefix, cursor string) (names []string, next string, err error) {
	err = p.pass(ctx, methodNames, func() (err error) {
		names, next, err = p.Conn.Names(ctx, prefix, cursor)
		return err
	})
	return names, next, err
}

func (p *tap) SetValue(ctx context.Context, cl backend.Claim) (held bool, err error) {
	err = p.pass(ctx, methodSetValue, func() (err error) {
		held, err = p.Conn.SetValue(ctx, cl)
		return err
	})
	return held, err
}

func (p *tap) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (held bool, err error) {
	err = p.pass(ctx, methodRemember, func() (err error) {
		held, err = p.Conn.Remember(ctx, cl, result, keep)
		return err
	})
	return held, err
}

func (p *tap) Recall(ctx context.Context, name string) (result []byte, found bool, err error) {
	err = p.pass(ctx, methodRecall, func() (err error) {
		result, found, err = p.Conn.Recall(ctx, name)
		return err
	})
	return result, found, err
}
