package move

import (
	"context"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/optional"
)

func sideOf(switched bool) side {
	if switched {
		return newSide
	}
	return oldSide
}

// shown returns the store whose tokens count, for one who only looks.
func (d *during) shown(ctx context.Context) (side, error) {
	switched, err := d.record.seen(ctx)
	return sideOf(switched), err
}

// counting is shown for one who acts on what is there.
func (d *during) counting(ctx context.Context) (side, error) {
	switched, err := d.record.passed(ctx)
	return sideOf(switched), err
}

// read calls a method of the store that choose gives.
func read[R any](ctx context.Context, d *during, choose func(context.Context) (side, error), names []string, report backend.Report[R],
	m func(optional.Conn, context.Context, []string, backend.Report[R]) error,
) error {
	s, err := choose(ctx)
	if err != nil {
		return err
	}
	return d.blame(s, m(d.stores[s], ctx, names, func(i int, result R, err error) { report(i, result, d.blame(s, err)) }))
}

func (d *during) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	return read(ctx, d, d.shown, names, report, optional.Conn.Inspect)
}

func (d *during) ReadResults(ctx context.Context, names []string, report backend.Report[backend.Archived]) error {
	return read(ctx, d, d.shown, names, report, optional.Conn.ReadResults)
}

// RecallAll reads one store alone. After a crash between a result's two writes, the stores disagree,
// and clients that read both would replay the result before the switch or after it, but not all through.
func (d *during) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return read(ctx, d, d.counting, names, report, optional.Conn.RecallAll)
}

func (d *during) Recall(ctx context.Context, name string) (result []byte, found bool, err error) {
	s, err := d.counting(ctx)
	if err != nil {
		return nil, false, err
	}
	result, found, err = d.stores[s].Recall(ctx, name)
	return result, found, d.blame(s, err)
}

func (d *during) Names(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return d.list(ctx, prefix, cursor, [2]batch.Listing{d.stores[oldSide].Names, d.stores[newSide].Names})
}

func (d *during) ResultNames(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return d.list(ctx, prefix, cursor, [2]batch.Listing{d.stores[oldSide].ResultNames, d.stores[newSide].ResultNames})
}

// list stays with the store in which it began, since the cursor is that store's.
func (d *during) list(ctx context.Context, prefix, cursor string, listings [2]batch.Listing) (names []string, next string, err error) {
	label, cursor, resumed := strings.Cut(cursor, " ")
	s := sideOf(label == sideNames[newSide])
	if !resumed {
		if s, err = d.shown(ctx); err != nil {
			return nil, "", err
		}
	}
	if names, next, err = listings[s](ctx, prefix, cursor); next != "" {
		next = sideNames[s] + " " + next
	}
	return names, next, d.blame(s, err)
}
