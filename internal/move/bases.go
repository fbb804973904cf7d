package move

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/optional"
)

const (
	// headroom is how far the old store can count before it reaches the new one: two years, where it counts microseconds.
	headroom = 1 << 46
	// baseStep makes a plan that is repeated nearly always give the same base, since one move's URLs must have one base.
	baseStep = 1 << 44
)

var errLowBase = fmt.Errorf(`%w: the old store's tokens have reached the new one's, and would fall at the switch; `+
	`"anylock move plan" gives a token_base that is high enough`, backend.ErrInvalid)

// pickBase takes a tool whose URL has the base 0.
func (t *tool) pickBase(ctx context.Context) (int64, error) {
	seqs, err := t.draw(ctx)
	if err != nil {
		return 0, err
	}
	// Stores that count alike differ by about a whole number of steps, so the rounding is half a step from there.
	base := ((max(seqs[oldSide]+headroom-seqs[newSide], 0)+baseStep/2)/baseStep + 1) * baseStep
	if seqs[newSide]+base+headroom > backend.MaxSeq {
		return 0, fmt.Errorf("%w: the old store's sequence numbers are at %d, so tokens above them would overflow 63 bits", backend.ErrInvalid, seqs[oldSide])
	}
	return base, t.checkSwitches(ctx, seqs)
}

// checkBases says whether the URL's two bases fit the stores.
func (t *tool) checkBases(ctx context.Context) error {
	seqs, err := t.draw(ctx)
	if err == nil {
		err = t.checkSwitches(ctx, seqs)
	}
	if err == nil && seqs[oldSide] >= seqs[newSide] {
		return errLowBase
	}
	return err
}

// checkSwitches looks for switch records which show that the fleet has another base than the URL has. Going
// on would make tokens fall, and Copy would undo what "after" clients have stored. seqs are from draw.
func (t *tool) checkSwitches(ctx context.Context, seqs [2]int64) error {
	base, found, err := t.lastSwitch(ctx, newSide)
	if err != nil {
		return err
	}
	// If the record is from an earlier stay, the fleet has had higher tokens ever since.
	if found && seqs[newSide]-t.config.Base+base > seqs[oldSide] {
		return fmt.Errorf("%w: %s has already switched, with token_base=%d; if this fleet has made that switch, finish its move with that base, "+
			"and if a rehearsal or another application has, move to another namespace", backend.ErrInvalid, t.new, base)
	}
	if base, _, err = t.lastSwitch(ctx, oldSide); err == nil && base > t.oldBase && !t.flags.Force {
		return fmt.Errorf("%w: clients have used %s with token_base=%d, so the old URL needs that too; if they were not this fleet's, give --force",
			backend.ErrInvalid, t.old, base)
	}
	return err
}

// lastSwitch returns the highest base that has a switch record in a store. It finds none if the driver cannot list results.
func (t *tool) lastSwitch(ctx context.Context, s side) (base int64, found bool, err error) {
	const prefix = layout.Reserved + switchName
	var bases []int64
	for names, err := range t.batches(ctx, s, t.stores[s].ResultNames, prefix) {
		var records []backend.Archived
		if err == nil {
			records, err = t.readResults(ctx, s, names)
		}
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return 0, false, err
		}
		for i, record := range records {
			if base, err := strconv.ParseInt(strings.TrimPrefix(names[i], prefix), 10, 64); err == nil && record.Found {
				bases = append(bases, base)
			}
		}
	}
	return slices.Max(append(bases, 0)), len(bases) > 0, nil
}

// draw returns a sequence number that each store gives now, with the URL's base for it.
func (t *tool) draw(ctx context.Context) (seqs [2]int64, err error) {
	err = t.attempt(ctx, func(ctx context.Context) error {
		return t.inBoth(func(s side, store optional.Conn) error {
			b := newBorrower(store, t.config)
			defer b.stop(ctx)
			err := b.with(ctx, []string{probePrefix + rand.Text()}, func(granted []backend.Claim) error {
				seqs[s] = granted[0].Seq
				return nil
			})
			if err == nil && seqs[s] == 0 {
				return errNotFree
			}
			return err
		})
	})
	return seqs, err
}
