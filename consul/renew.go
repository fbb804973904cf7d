package consul

import (
	"context"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

// A client repeats an unanswered renewal every twentieth of the TTL once its claim is in danger. A
// large one takes many transactions, so on slow servers its repeats would pile up and slow them
// further. A repeat therefore shares the answer of a recent renewal that is still under way.
type renewals struct {
	mu       sync.Mutex
	underWay map[renewalKey]*renewal
}

type renewalKey struct {
	id  string
	seq int64
}

type renewal struct {
	started time.Time
	done    <-chan struct{}
	answer  backend.Renewal
	err     error
}

// join returns each claim's renewal, and the positions of those that it has made. The
// caller must send these, and then call finish.
func (r *renewals) join(claims []backend.Claim) (all []*renewal, own []int, finish func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.underWay == nil {
		r.underWay = map[renewalKey]*renewal{}
	}
	now, done := time.Now(), make(chan struct{})
	for i := range claims {
		key := renewalKey{claims[i].ID, claims[i].Seq}
		// An older one may be stuck on a dead connection.
		if earlier := r.underWay[key]; earlier == nil || now.Sub(earlier.started) > claims[i].TTL/4 {
			r.underWay[key], own = &renewal{started: now, done: done}, append(own, i)
		}
		all = append(all, r.underWay[key])
	}
	return all, own, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, i := range own {
			if key := (renewalKey{claims[i].ID, claims[i].Seq}); r.underWay[key] == all[i] {
				delete(r.underWay, key)
			}
		}
		close(done)
	}
}

func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	ctx = urgent(ctx)
	if len(claims) <= maxOps { // a repeat of so few costs little
		return c.pool.Renew(ctx, claims, report)
	}
	all, own, finish := c.renewals.join(claims)
	sent := batch.NewPart[backend.Claim](func(i int, answer backend.Renewal, err error) {
		all[i].answer, all[i].err = answer, err
		report(i, answer, err)
	})
	for _, i := range own {
		sent.Add(i, claims[i])
	}
	sent.Finish(c.pool.Renew(ctx, sent.Items, sent.Report))
	finish()

	for i, shared := range all {
		if len(own) > 0 && own[0] == i {
			own = own[1:]
			continue
		}
		select {
		case <-shared.done:
			report(i, shared.answer, shared.err)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
