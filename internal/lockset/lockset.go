// Package lockset lets the command and the console treat a client's own locks and those of Once alike.
package lockset

import (
	"context"
	"iter"

	"github.com/anylock/anylock"
)

// A Set is locks that can be looked at and freed.
type Set interface {
	List(ctx context.Context, prefix string) iter.Seq2[anylock.Status, error]
	Inspect(ctx context.Context, name string) (anylock.Status, error)
	ForceUnlock(ctx context.Context, name, claimID string) error
}

// Of returns a client's own locks, or those of Once.
func Of(c *anylock.Client, once bool) Set {
	if once {
		return c.OnceLocks()
	}
	return c
}
