package move

import (
	"bytes"
	"context"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

// A result is written to the new store and then to the old, and forgotten in the opposite order. So whatever
// crashes, a result that counts before the switch is there after it.

func (d *during) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (held bool, err error) {
	p, legs := d.held(&cl)
	if p == nil {
		return false, nil
	}
	if l := &legs[newSide]; l.placed { // Otherwise RememberAll has stored the result there.
		if held, err = d.stores[newSide].Remember(ctx, l.Claim, result, keep); err == nil && !held && l.recording {
			held, err = d.wasRecorded(ctx, l, result)
		}
		if err != nil || !held {
			return false, err
		}
	}
	held, err = d.stores[oldSide].Remember(ctx, legs[oldSide].Claim, result, keep)
	return held, d.blame(oldSide, err)
}

// wasRecorded says whether a claim has left the new store because its RememberAll, whose answer was
// lost, has succeeded. Once the claim has lapsed, an equal result could be another holder's.
func (d *during) wasRecorded(ctx context.Context, l *leg, result []byte) (bool, error) {
	stored, found, err := d.stores[newSide].Recall(ctx, l.Name)
	return found && bytes.Equal(stored, result) && d.clock.Now().Before(l.validUntil()), err
}

// An entry is a memo on its way to both stores.
type entry struct {
	backend.Memo
	pair     *pair
	position int // in the batch
}

func (d *during) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	known := batch.NewPart[entry](report)
	for i, m := range memos {
		if p, _ := d.held(&m.Claim); p != nil {
			known.Add(i, entry{m, p, len(known.Items)})
		} else {
			report(i, backend.Remembered{}, nil)
		}
	}
	pipe(func(pass func(entry)) {
		d.rememberIn(ctx, newSide, known.Items, func(e entry, r backend.Remembered, err error) {
			if r.Held {
				pass(e)
			} else {
				known.Report(e.position, r, err)
			}
		})
	}, func(entries []entry) {
		d.rememberInOld(ctx, entries, known.Report)
	})
	return nil
}

// rememberInOld also releases a claim whose twin has gone with its result, since the client can be told only of both or neither.
func (d *during) rememberInOld(ctx context.Context, entries []entry, report backend.Report[backend.Remembered]) {
	pipe(func(pass func(entry)) {
		d.rememberIn(ctx, oldSide, entries, func(e entry, r backend.Remembered, err error) {
			d.mu.Lock()
			halved := e.pair.legs[oldSide].placed != e.pair.legs[newSide].placed
			d.mu.Unlock()
			if r.Held && halved {
				pass(e)
			} else {
				report(e.position, r, err)
			}
		})
	}, func(entries []entry) {
		d.release(ctx, mapped(entries, func(e entry) *pair { return e.pair }), func(i int, _ bool, err error) {
			report(entries[i].position, backend.Remembered{Held: true, Released: err == nil}, nil)
		})
	})
}

// rememberIn is RememberAll in one store. Released says that neither store has the claim any more.
func (d *during) rememberIn(ctx context.Context, s side, entries []entry, done func(entry, backend.Remembered, error)) {
	d.mu.Lock()
	memos := mapped(entries, func(e entry) backend.Memo {
		l := &e.pair.legs[s]
		l.recording, e.Claim = true, l.Claim
		return e.Memo
	})
	d.mu.Unlock()
	call(ctx, d.stores[s].RememberAll, memos, func(i int, r backend.Remembered, err error) {
		e, held := entries[i], err == nil && r.Held
		d.mu.Lock()
		if held && r.Released {
			e.pair.legs[s].placed = false
		}
		gone := !e.pair.legs[oldSide].placed && !e.pair.legs[newSide].placed
		if gone {
			delete(d.pairs, e.ID)
		}
		d.mu.Unlock()
		done(e, backend.Remembered{Held: held, Released: held && gone}, d.blame(s, err))
	})
}

func (d *during) Forget(ctx context.Context, cl backend.Claim) (held bool, err error) {
	p, legs := d.held(&cl)
	if p == nil {
		return false, nil
	}
	if held, err = d.stores[oldSide].Forget(ctx, legs[oldSide].Claim); err != nil || !held {
		return false, d.blame(oldSide, err)
	}
	return d.stores[newSide].Forget(ctx, legs[newSide].Claim)
}
