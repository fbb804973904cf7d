package move

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"sync"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/optional"
)

// eachLeg calls a method in both stores at once, for those of the pairs' claims that pick chooses. It calls
// onAnswer, which may forgive an error, for each claim. It calls done for each pair once its claims have been
// answered, with an error that a retry could mend if there is one. Only done runs without the mutex.
func eachLeg[R any](ctx context.Context, d *during, pairs []*pair, pick func(*leg) bool, m func(optional.Conn) method[backend.Claim, R],
	onAnswer func(p *pair, s side, asked backend.Claim, answer R, err error) error, done func(i int, err error),
) {
	var claims [2][]backend.Claim
	var positions [2][]int
	var idle []int
	pending, errs := make([]int, len(pairs)), make([]error, len(pairs))
	d.mu.Lock()
	for i, p := range pairs {
		for s := range p.legs {
			if pick(&p.legs[s]) {
				claims[s], positions[s] = append(claims[s], p.legs[s].Claim), append(positions[s], i)
				pending[i]++
			}
		}
		if pending[i] == 0 {
			idle = append(idle, i)
		}
	}
	d.mu.Unlock()
	for _, i := range idle {
		done(i, nil)
	}
	_ = d.inBoth(func(s side, store optional.Conn) error {
		call(ctx, m(store), claims[s], func(j int, answer R, err error) {
			i := positions[s][j]
			d.mu.Lock()
			if err = d.blame(s, onAnswer(pairs[i], s, claims[s][j], answer, err)); err != nil && (errs[i] == nil || refuses(d, errs[i])) {
				errs[i] = err
			}
			pending[i]--
			last := pending[i] == 0
			d.mu.Unlock()
			if last {
				done(i, errs[i])
			}
		})
		return nil
	})
}

// find returns the pair of a claim, unless the claim has a Seq that the pair was not granted with.
func (d *during) find(cl *backend.Claim) *pair {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p := d.pairs[cl.ID]; p != nil && (cl.Seq == 0 || cl.Seq == p.seq) {
		p.legs[oldSide].Holds, p.legs[newSide].Holds = cl.Holds, cl.Holds
		return p
	}
	return nil
}

func (d *during) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	known := batch.NewPart[*pair](report)
	for i := range claims {
		if p := d.find(&claims[i]); p != nil {
			known.Add(i, p)
		} else {
			report(i, backend.Renewal{}, nil)
		}
	}
	d.renew(ctx, known.Items, known.Report)
	return nil
}

func (d *during) renew(ctx context.Context, pairs []*pair, report backend.Report[backend.Renewal]) {
	sent := d.clock.Now()
	eachLeg(ctx, d, pairs, func(l *leg) bool { return l.placed && l.applied > 0 },
		func(store optional.Conn) method[backend.Claim, backend.Renewal] { return store.Renew },
		func(p *pair, s side, asked backend.Claim, r backend.Renewal, err error) error {
			if p.checkTime(d.clock.Now()); err == nil {
				p.onRenewed(&p.legs[s], asked, sent, r)
			}
			return err
		},
		func(i int, err error) {
			d.mu.Lock()
			from, _ := pairs[i].validity()
			alive := !pairs[i].broken
			d.mu.Unlock()
			if !alive { // That is so whatever the other store would have said.
				err = nil
			}
			report(i, backend.Renewal{Alive: alive && err == nil, From: from}, err)
		})
}

// Release removes each claim of a pair whatever becomes of the other.
func (d *during) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	ready, others := batch.NewPart[*pair](report), batch.NewPart[backend.Claim](report)
	var running sync.WaitGroup
	d.mu.Lock()
	for i, cl := range claims {
		p := d.pairs[cl.ID]
		if p == nil || cl.TTL == 0 { // ForceUnlock gives no TTL, and may be meant for one of the client's own.
			others.Add(i, cl)
			continue
		}
		p.broken = true
		entering := p.entering
		if entering == nil {
			ready.Add(i, p)
			continue
		}
		running.Go(func() { // A Release must not overtake the Acquire that a Check has sent.
			select {
			case <-entering:
				d.release(ctx, []*pair{p}, func(_ int, found bool, err error) { report(i, found, err) })
			case <-ctx.Done():
				report(i, false, ctx.Err())
			}
		})
	}
	d.mu.Unlock()
	if len(others.Items) > 0 {
		running.Go(func() { others.Finish(d.releaseByID(ctx, others.Items, others.Report)) })
	}
	d.release(ctx, ready.Items, ready.Report)
	running.Wait()
	return nil
}

func (d *during) release(ctx context.Context, pairs []*pair, report backend.Report[bool]) {
	eachLeg(ctx, d, pairs, func(l *leg) bool { return l.placed },
		func(store optional.Conn) method[backend.Claim, bool] { return store.Release },
		func(p *pair, s side, _ backend.Claim, found bool, err error) error {
			l := &p.legs[s]
			switch refusal := err != nil && refuses(d.stores[s], err); {
			case err == nil, refusal && l.refused: // A store that takes neither request cannot have the claim.
			case refusal && p.refused: // The client would reason in that way, and forget a claim that is there.
				return errStillThere
			default:
				return err
			}
			l.placed, p.missing = false, p.missing || !found
			return nil
		},
		func(i int, err error) {
			d.mu.Lock()
			if err == nil {
				delete(d.pairs, pairs[i].legs[oldSide].ID)
			}
			found := !pairs[i].missing
			d.mu.Unlock()
			report(i, found, err)
		})
}

var errStillThere = errors.New("the store refuses to remove a claim that it has taken")

var ownID = regexp.MustCompile(`^[0-9a-f]{32}$`)

// releaseByID removes other clients' claims from both stores. An ID that a driver has made up for
// another library's claim goes only to the store that Inspect shows.
func (d *during) releaseByID(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	pairs := make([]*pair, len(claims))
	for i, cl := range claims {
		cl.Seq, cl.Ref = 0, ""
		pairs[i] = newPair(cl)
		pairs[i].legs[oldSide].placed, pairs[i].legs[newSide].placed = true, true
		if !ownID.MatchString(cl.ID) {
			shown, err := d.shown(ctx)
			if err != nil {
				return err
			}
			pairs[i].legs[newSide-shown].placed = false
		}
	}
	found := map[*pair]bool{}
	eachLeg(ctx, d, pairs, func(l *leg) bool { return l.placed },
		func(store optional.Conn) method[backend.Claim, bool] { return store.Release },
		func(p *pair, _ side, _ backend.Claim, there bool, err error) error {
			found[p] = cmp.Or(found[p], there)
			return err
		},
		func(i int, err error) {
			d.mu.Lock()
			there := found[pairs[i]]
			d.mu.Unlock()
			report(i, there, err)
		})
	return nil
}

// held returns the pair of a claim that has the grant numbered Seq, and a copy of its legs.
func (d *during) held(cl *backend.Claim) (*pair, [2]leg) {
	p := d.find(cl)
	if p == nil || cl.Seq == 0 {
		return nil, [2]leg{}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return p, p.legs
}

func (d *during) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	p, legs := d.held(&cl)
	if p == nil {
		return false, nil
	}
	var held [2]bool
	err := d.inBoth(func(s side, store optional.Conn) (err error) {
		legs[s].Value = cl.Value
		held[s], err = store.SetValue(ctx, legs[s].Claim)
		return err
	})
	return held[oldSide] && held[newSide], err
}
