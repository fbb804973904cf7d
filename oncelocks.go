package anylock

import (
	"context"
	"iter"
)

// OnceLocks are the locks under which calls of [Client.Once] run and wait. Their names are those calls' keys.
type OnceLocks struct{ client *Client }

// OnceLocks shows and frees the calls of Once that are running, which the client's own List leaves
// out. [Client.Results] has those that have finished.
func (c *Client) OnceLocks() OnceLocks { return OnceLocks{c} }

// List is [Client.List] for the keys.
func (o OnceLocks) List(ctx context.Context, prefix string) iter.Seq2[Status, error] {
	return o.client.listIn(ctx, onceKeys, prefix)
}

// Inspect is [Client.Inspect] for a key.
func (o OnceLocks) Inspect(ctx context.Context, key string) (Status, error) {
	return o.client.inspectIn(ctx, onceKeys, key)
}

// ForceUnlock is [Client.ForceUnlock] for a key. The next call with the key runs its function, even
// though the function that was running may not have stopped. The earlier call can no longer store its
// result.
func (o OnceLocks) ForceUnlock(ctx context.Context, key, claimID string) error {
	return o.client.fail("force unlock", key, o.client.forceUnlock(ctx, onceKeys, key, claimID))
}
