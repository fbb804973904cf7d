package cas

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// A round applies some edits to a record, with at most one successful write, or two for a new record.
type round struct {
	*conn
	slot  *slot
	ctx   context.Context // of the edit that has the most time
	lane  lane
	edits []*edit

	view        *view
	freshness   freshness
	epoch       int  // the slot's, unless that has moved since the view was asked for
	created     bool // it made the record, so an old read could hide its claims
	conflicts   int
	losingSince time.Time
}

func (r *round) run() (*draft, error) {
	for {
		d, need, err := r.draft()
		switch {
		case err != nil:
		case d.needsFloor:
			_, err = r.raiseToFloor()
		case d.changed:
			var done bool
			if done, err = r.write(d); done {
				d.epoch = r.epoch
				return d, nil
			}
		case r.freshness < need:
			err = r.read(need)
		default:
			d.epoch = r.epoch
			return d, nil
		}
		if err != nil && r.conflicts > 2 {
			return nil, fmt.Errorf("%w, after other clients had changed the record first %d times", err, r.conflicts)
		} else if err != nil {
			return nil, err
		}
	}
}

func (r *round) draft() (d *draft, need freshness, err error) {
	now, err := r.clock.read(r.ctx)
	if err != nil {
		return nil, 0, err
	}
	r.mu.Lock()
	d = r.newDraft(r.slot, r.view, now)
	r.mu.Unlock()
	for _, e := range r.edits {
		if e.ctx.Err() == nil { // Otherwise its caller has gone, and may have released the claim already.
			need = max(need, e.apply(d))
			d.changed = d.changed || d.unsettled && !e.reads
		}
	}
	return d, need, r.ctx.Err()
}

// learn makes a request, and gives the view that it returns to the slot.
func (r *round) learn(request func() (*view, error)) error {
	r.mu.Lock()
	before := r.slot.epoch
	r.mu.Unlock()
	start := r.machine.Now()
	v, err := request()
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.slot
	s.took = r.machine.Now().Sub(start)
	missedNothing := s.epoch == before
	if v.version != s.known.version {
		s.advance()
	} else {
		v.wrote = s.known.wrote
	}
	if r.view, s.known, r.epoch = v, v, -1; missedNothing {
		r.epoch = s.epoch
	}
	return nil
}

func (r *round) read(need freshness) error {
	if r.freshness = need; r.created || !has[Peeker](r.link) && has[Store](r.link) {
		r.freshness = latest
	}
	return r.learn(func() (*view, error) {
		record, err := r.link.read(r.ctx, r.lane, r.slot.key, r.freshness)
		if err != nil {
			return nil, err
		}
		state, err := decode(record)
		return &view{version: record.Version, state: state, lease: record.Lease}, err
	})
}

func (r *round) write(d *draft) (done bool, err error) {
	record, took := d.record(r.slot.key, r.config.Skew), time.Duration(0)
	err = r.learn(func() (*view, error) {
		v := &view{state: d.state, lease: record.Lease, wrote: true}
		return v, r.link.use(r.ctx, r.lane, func(s Store) (err error) {
			start := r.machine.Now()
			v.version, err = s.Swap(r.ctx, record)
			took = r.machine.Now().Sub(start)
			return err
		})
	})
	switch {
	case errors.Is(err, ErrConflict):
		return false, r.yield(took)
	case err != nil:
		return false, err
	case record.Version != "" || len(d.Claims) == 0:
		return true, nil
	}
	// The record is new. Its claims keep their numbers if those are above the floor, and otherwise queue again.
	r.freshness, r.created = guessed, true
	floor, err := r.raiseToFloor()
	return err == nil && d.Claims[0].Seq > floor, err
}

// yield follows a conflict. Its random pause breaks a tie, and is shorter for a renewal or a release.
func (r *round) yield(roundTrip time.Duration) error {
	now := r.machine.Now()
	switch {
	case r.freshness == guessed:
		r.losingSince = now
	case r.conflicts > 1 && now.Sub(r.losingSince) >= starvingAfter && r.slot != r.floor && !strings.HasPrefix(r.slot.name, pauseName("")):
		r.askForPause(roundTrip)
	default:
		if r.conflicts++; r.losingSince.IsZero() {
			r.losingSince = now
		}
		longest := max(roundTrip, time.Millisecond) << min(r.conflicts-1, 3)
		if r.lane >= releasing {
			longest /= 4
		}
		r.machine.Sleep(r.ctx, r.machine.UpTo(min(longest, starvingAfter)), nil)
	}
	// The client's later rounds would otherwise beat this one for ever, since they need no read.
	r.mu.Lock()
	r.lead()
	r.mu.Unlock()
	return r.read(recent)
}

// raiseToFloor puts the view's Seq above those of the record's earlier lives. It must follow the record's
// creation, since one of those lives could otherwise end after the floor was read.
func (r *round) raiseToFloor() (floor int64, err error) {
	d, err := r.edit(r.floor, &edit{ctx: r.ctx, lane: usual, reads: true, apply: func(*draft) freshness { return latest }})
	if err != nil {
		return 0, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	raised := *r.view
	if raised.state.Seq == 0 {
		raised.state.Seq = int64(d.now.latest)
	}
	raised.state.Seq, raised.state.Floored = max(raised.state.Seq, d.Seq), true
	if r.slot.known == r.view {
		r.slot.known = &raised
	}
	r.view = &raised
	r.janitor.sweepDue = r.janitor.sweepDue || d.Sweep < d.now.earliest
	return d.Seq, nil
}
