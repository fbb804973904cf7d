package backend

import (
	"context"
	"time"
)

// A Recorder is a Conn on which concurrent calls of Once share their round trips. If it also
// answers Claim.SeeksResult and sets Remembered.Released, a new key takes three in place of five.
type Recorder interface {
	// RecallAll is Recall for up to MaxBatch different names. It may give a result that has
	// been replaced, if that has not expired, but none that an Archive has forgotten.
	RecallAll(ctx context.Context, names []string, report Report[Recalled]) error

	// RememberAll is Remember for up to MaxBatch memos with different names. Their holders are
	// done, so it may also release the claims, but none that has the grant numbered Seq before its
	// result is stored. If it cannot tell whether an earlier try of its own did both, it reports an error.
	RememberAll(ctx context.Context, memos []Memo, report Report[Remembered]) error
}

// Recalled is what a name has stored under it.
type Recalled struct {
	Result []byte
	Found  bool
}

// A Memo has the arguments of a Remember. Its Result has at most MaxValue bytes, so that a batch
// is no larger than one of claims. Larger results go to Remember.
type Memo struct {
	Claim
	Result []byte
	Keep   time.Duration
}

// Remembered is the store's answer to a Memo.
type Remembered struct {
	// Held says that the claim had its grant, and the result is stored.
	Held bool
	// Released says that the claim has also been removed, and needs no Release.
	Released bool
}
