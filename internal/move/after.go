package move

import (
	"context"

	"github.com/anylock/anylock/backend"
)

// after is the Conn of an "after" client.
type after struct {
	based
	record *switchRecord
}

// After returns the Conn for a URL with only token_base.
func After(conn backend.Conn, c Config) backend.Conn {
	store := c.complete(conn)
	return after{based{store, c.Base}, newSwitchRecord(store, c)}
}

func (a after) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	if err := a.record.confirm(ctx); err != nil {
		return err
	}
	return a.based.Acquire(ctx, claims, report)
}

func (a after) Residue(ctx context.Context) ([]string, error) { return a.record.residue(ctx) }

func (a after) Close(ctx context.Context) error {
	a.record.stop(ctx)
	return a.based.Close(ctx)
}

func (a after) Disconnect(ctx context.Context) error {
	a.record.stop(ctx)
	return a.based.Disconnect(ctx)
}
