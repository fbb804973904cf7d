package anylock

import (
	"context"
	"slices"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

// ForceUnlock removes any client's claim, by the ID that [Client.Inspect] gave.
// Its holder learns of that within one TTL, and until then may overlap with the
// next, which has the higher token. A waiter queues again. It gives [ErrNotHeld]
// if the claim is gone.
func (c *Client) ForceUnlock(ctx context.Context, name, claimID string) error {
	return c.fail("force unlock", name, c.forceUnlock(ctx, lockNames, name, claimID))
}

func (c *Client) forceUnlock(ctx context.Context, kind nameKind, name, claimID string) error {
	if err := c.checkNameOf(kind, name); err != nil {
		return err
	}
	if claimID == "" {
		return invalid("the claim's ID is empty")
	}
	// Only an ID that is in the queue goes to the driver, which may put it in a key.
	key := kind.inStore(name)
	queues, err := c.inspect(ctx, []string{key})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(queues[0], func(e backend.Entry) bool { return e.ID == claimID }) {
		return ErrNotHeld
	}
	var found bool
	if err := c.read(ctx, func(ctx context.Context) (err error) {
		found, err = batch.One(ctx, c.conn.Release, backend.Claim{Name: key, Details: backend.Details{ID: claimID}})
		return err
	}); err != nil {
		return err
	}
	if !found {
		return ErrNotHeld
	}
	return nil
}
