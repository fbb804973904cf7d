package backend

import (
	"context"
	"time"
)

// An Archive is a Conn whose results can be listed and removed. Without it a client's Results and
// Forget give errors.ErrUnsupported, and results cannot be copied to or from the store when a fleet
// changes stores.
type Archive interface {
	// ResultNames is Names for the names that may have a result.
	ResultNames(ctx context.Context, prefix, cursor string) (names []string, next string, err error)

	// ReadResults is Recall for up to MaxBatch different names, and also says for how long each
	// result is still kept.
	ReadResults(ctx context.Context, names []string, report Report[Archived]) error

	// Forget removes the result under the name of an exclusive claim, if there is one. It checks
	// the claim's grant as Remember does, and is safe to repeat.
	Forget(ctx context.Context, claim Claim) (held bool, err error)
}

// Archived is what a name has stored under it, with its time left.
type Archived struct {
	Recalled
	// Left is at least what remains of the time for which the result was to be kept.
	Left time.Duration
	// Partial is set if the result may be from a write that failed, and another read may not find it.
	Partial bool
}
