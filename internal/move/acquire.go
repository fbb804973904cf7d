package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// brokenPause keeps a pair that the new store will not queue from making a busy loop.
const brokenPause = 20 * time.Millisecond

var errBusy = errors.New("an earlier request about the claim has had no answer")

// A step is a pair in one call of Acquire or Check. Each goes as far as it can: through the old store, then
// the new one, and then the choice of its token.
type step struct {
	*pair
	position int  // in the batch
	waited   bool // the new store has had it since an earlier call
}

// A run is one call of Acquire or Check.
type run struct {
	*during
	ctx    context.Context
	first  bool // it is an Acquire
	report backend.Report[backend.Standing]
}

func (d *during) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	if err := d.vet(ctx); err != nil {
		return err
	}
	steps := make([]step, len(claims))
	d.mu.Lock()
	for i, cl := range claims {
		p := newPair(cl)
		p.busy, p.legs[oldSide].sent, p.legs[oldSide].placed = true, true, true
		d.pairs[cl.ID], steps[i] = p, step{pair: p, position: i}
	}
	d.mu.Unlock()
	r := run{d, ctx, true, report}
	pipe(func(pass func(step)) { r.ask(oldSide, true, steps, pass) }, r.enterNew)
	return nil
}

func (d *during) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	var inOld, inNew []step
	for i, cl := range claims {
		switch p, err := d.begin(cl.ID); {
		case p == nil:
			report(i, backend.Standing{}, err)
		case p.legs[newSide].sent:
			inNew = append(inNew, step{p, i, true})
		default:
			inOld = append(inOld, step{p, i, false})
		}
	}
	r := run{d, ctx, false, report}
	together(
		func() { pipe(func(pass func(step)) { r.ask(oldSide, false, inOld, pass) }, r.enterNew) },
		func() { pipe(func(pass func(step)) { r.ask(newSide, false, inNew, pass) }, r.grant) })
	return nil
}

// begin makes a pair busy. It returns nil for one that is as good as absent.
func (d *during) begin(id string) (*pair, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch p := d.pairs[id]; {
	case p == nil || p.broken:
		return nil, nil
	case p.busy:
		return nil, errBusy
	default:
		p.busy = true
		return p, nil
	}
}

// ask puts an Acquire or a Check to one store, and passes on the pairs that it grants.
func (r run) ask(s side, acquire bool, steps []step, pass func(step)) {
	m := r.stores[s].Check
	if acquire {
		m = r.stores[s].Acquire
	}
	r.mu.Lock()
	claims := mapped(steps, func(st step) backend.Claim { return st.legs[s].Claim })
	r.mu.Unlock()
	sent := r.clock.Now()
	call(r.ctx, m, claims, func(i int, standing backend.Standing, err error) {
		st, l := steps[i], &steps[i].legs[s]
		r.mu.Lock()
		st.checkTime(r.clock.Now())
		switch {
		case err != nil && acquire: // Its outcome is unknown, and it may not be repeated.
			st.broken, l.refused = true, refuses(r.stores[s], err)
		case err != nil:
		case acquire:
			st.onAcquired(l, sent, standing)
		default:
			st.onStanding(l, standing)
		}
		if acquire && s == newSide {
			close(st.entering)
			st.entering = nil
		}
		granted := err == nil && standing.State == backend.Granted && !st.broken
		r.mu.Unlock()
		if granted {
			pass(st)
		} else {
			r.finish(st, standing, r.blame(s, err))
		}
	})
}

// enterNew makes the second claim of pairs that the old store has granted.
func (r run) enterNew(steps []step) {
	steps = slices.DeleteFunc(steps, func(st step) bool {
		r.mu.Lock()
		broken := st.broken
		if l := &st.legs[newSide]; !broken {
			l.sent, l.placed, st.entering = true, true, make(chan struct{})
		}
		r.mu.Unlock()
		if broken {
			r.finish(st, backend.Standing{}, nil)
		}
		return broken
	})
	pipe(func(pass func(step)) {
		together(mapped(splitFor(r.stores[newSide].Info(), steps), func(steps []step) func() {
			return func() { r.ask(newSide, true, steps, pass) }
		})...)
	}, r.grant)
}

// splitFor splits steps into batches that the new store's Acquire takes.
func splitFor(info backend.Info, steps []step) [][]step {
	if info.OrdersClaims {
		return [][]step{steps}
	}
	var sharers []step
	var batches [][]step
	seen := map[string]int{}
	for _, st := range steps {
		l := &st.legs[newSide]
		if l.Limit > 1 && info.GroupsSharers {
			sharers = append(sharers, st)
			continue
		}
		if seen[l.Name] == len(batches) {
			batches = append(batches, nil)
		}
		batches[seen[l.Name]] = append(batches[seen[l.Name]], st)
		seen[l.Name]++
	}
	if len(sharers) > 0 {
		batches = append(batches, sharers)
	}
	return batches
}

// grant gives their tokens to pairs that both stores have granted. It reads the switch record only now,
// so an "after" client that has held any of these locks has written it by then.
func (r run) grant(steps []step) {
	var switched bool
	var unread error
	unconfirmed := make([]error, len(steps))
	together(func() { switched, unread = r.record.passed(r.ctx) }, func() {
		if steps[0].waited { // The first claim may have been removed meanwhile.
			r.renew(r.ctx, mapped(steps, func(st step) *pair { return st.pair }), func(i int, _ backend.Renewal, err error) { unconfirmed[i] = err })
		}
	})
	counts := sideOf(switched)
	for i, st := range steps {
		r.mu.Lock()
		oldSeq, newSeq := st.legs[oldSide].Seq, st.legs[newSide].Seq
		s := backend.Standing{State: backend.Granted, Seq: st.legs[counts].Seq, NoResult: st.legs[counts].noResult}
		r.mu.Unlock()
		switch {
		case unread != nil:
			r.finish(st, s, unread)
		case unconfirmed[i] != nil:
			r.finish(st, s, unconfirmed[i])
		case newSeq > backend.MaxSeq:
			r.finish(st, s, fmt.Errorf("%w: with this token_base, the new store's tokens overflow", backend.ErrInvalid))
		case !switched && oldSeq >= newSeq:
			r.finish(st, s, errLowBase)
		default:
			r.finish(st, s, nil)
		}
	}
}

// finish reports a pair, from the last standing that one of its claims was given.
func (r run) finish(st step, s backend.Standing, err error) {
	r.mu.Lock()
	st.busy = false
	st.checkTime(r.clock.Now())
	switch {
	case err != nil:
		s, st.refused = backend.Standing{}, st.refused || r.first && refuses(r.during, err)
	case r.first && !st.legs[oldSide].placed:
		delete(r.pairs, st.legs[oldSide].ID)
	case st.broken && r.first: // Absent would say that there is nothing to release. The next Check says it.
		s = backend.Standing{State: backend.Waiting, Poll: brokenPause}
	case st.broken:
		s = backend.Standing{}
	case s.State == backend.Granted:
		st.seq = s.Seq
	case st.legs[newSide].sent: // The client's line is in the old store's order.
		s.Order = 0
	}
	if s.State != backend.Absent {
		s.From, s.TTL = st.validity()
	}
	r.mu.Unlock()
	if wait := s.Wait; wait != nil { // One store's grant is only a reason to check.
		s.Wait = func(ctx context.Context) (int64, error) {
			_, err := wait(ctx)
			return 0, err
		}
	}
	r.report(st.position, s, err)
}
