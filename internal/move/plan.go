package move

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/layout"
)

const (
	// headroom is how far the old store can count before it reaches the new one: two years, where it counts microseconds.
	headroom = 1 << 46
	// baseStep makes a plan that is repeated nearly always give the same base, since one move's URLs must have one base.
	baseStep = 1 << 44
)

// URLs are those of the two rollouts.
type URLs struct {
	During string `json:"during"`
	After  string `json:"after"`

	Old, New Store `json:"-"`
	// Warnings say what the operator should know before going on.
	Warnings []string `json:"-"`
}

// Plan checks both stores, and picks the base. It only takes and releases a lock of its own in each.
func Plan(ctx context.Context, oldURL, newURL string, namespace *string) (URLs, error) {
	for i, url := range []string{oldURL, newURL} {
		options := dsn.DefaultOptions()
		target, err := dsn.Parse(url, &options)
		if err == nil && target.Old != nil {
			err = errors.New("it has from; finish one move before the next")
		}
		if err != nil {
			return URLs{}, fmt.Errorf("%w: the %s URL: %w", backend.ErrInvalid, []string{"old", "new"}[i], err)
		}
	}
	unbased, _ := dsn.MoveURLs(oldURL, newURL, 0)
	t, err := openTool(ctx, unbased, namespace)
	if err != nil {
		return URLs{}, err
	}
	defer t.close()
	urls := URLs{Old: t.old, New: t.new}
	base, err := t.pickBase(ctx)
	if err == nil {
		urls.Warnings, err = t.warnings(ctx)
	}
	if err != nil {
		return URLs{}, err
	}
	urls.During, urls.After = dsn.MoveURLs(oldURL, newURL, base)
	return urls, nil
}

func (t *tool) pickBase(ctx context.Context) (int64, error) {
	var seqs [2]int64
	for s := range seqs {
		if err := t.attempt(ctx, func(ctx context.Context) (err error) {
			seqs[s], err = t.draw(ctx, side(s))
			return t.blame(side(s), err)
		}); err != nil {
			return 0, err
		}
	}
	// Stores that count alike differ by about a whole number of steps, so the rounding is half a step from there.
	base := ((max(seqs[oldSide]+headroom-seqs[newSide], 0)+baseStep/2)/baseStep + 1) * baseStep
	if seqs[newSide]+base+headroom > backend.MaxSeq {
		return 0, fmt.Errorf("%w: the old store's sequence numbers are at %d, so tokens above them would overflow 63 bits", backend.ErrInvalid, seqs[oldSide])
	}
	// Each move raises the base by several steps, so a record this near is this move's own. With another
	// base, tokens would fall, and Copy would undo what the "after" clients have stored.
	return base, t.attempt(ctx, func(ctx context.Context) error {
		for _, near := range []int64{base, base - baseStep, base + baseStep} {
			if _, found, err := t.stores[newSide].Recall(ctx, switchNameOf(near)); err != nil {
				return err
			} else if found {
				return fmt.Errorf(`%w: this move has already switched, with token_base=%d; finish it with that, or move to another namespace`, backend.ErrInvalid, near)
			}
		}
		return nil
	})
}

// draw returns a sequence number that a store gives now.
func (t *tool) draw(ctx context.Context, s side) (seq int64, err error) {
	b := newBorrower(t.stores[s], t.config)
	defer b.stop(ctx)
	err = b.with(ctx, []string{probePrefix + rand.Text()}, func(granted []backend.Claim) error {
		seq = granted[0].Seq
		return nil
	})
	if err == nil && seq == 0 {
		err = errNotFree
	}
	return seq, err
}

func (t *tool) warnings(ctx context.Context) (warnings []string, err error) {
	const noCopy = `the driver of %s cannot list results, so "move copy" will fail; go on without it only if the fleet does not use Once`
	if err := t.attempt(ctx, func(ctx context.Context) error {
		_, _, err := t.stores[oldSide].ResultNames(ctx, layout.OncePrefix+rand.Text(), "")
		return t.blame(oldSide, err)
	}); errors.Is(err, errors.ErrUnsupported) {
		warnings = append(warnings, fmt.Sprintf(noCopy, t.old))
	} else if err != nil {
		return nil, err
	}
	for names, err := range t.batches(ctx, newSide, t.stores[newSide].ResultNames, layout.OncePrefix) {
		var stored []backend.Archived
		if err == nil {
			err = t.attempt(ctx, func(ctx context.Context) (err error) {
				stored, err = batch.All(ctx, t.stores[newSide].ReadResults, names)
				return err
			})
		}
		switch {
		case errors.Is(err, errors.ErrUnsupported):
			return append(warnings, fmt.Sprintf(noCopy, t.new)), nil
		case err != nil:
			return nil, err
		case slices.ContainsFunc(stored, func(a backend.Archived) bool { return a.Found }):
			return append(warnings, fmt.Sprintf(`%s already has Once records, and "move copy" will remove those that the old store lacks; `+
				`if another application uses it, pick another namespace`, t.new)), nil
		}
	}
	return warnings, nil
}
