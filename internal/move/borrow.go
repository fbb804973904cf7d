package move

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/background"
	"github.com/anylock/anylock/internal/pace"
)

// A borrower takes locks for a few round trips, below any client. It neither waits nor renews: the
// store checks the grant with each write, and what has not been done can be tried again.
type borrower struct {
	conn    backend.Conn
	details backend.Details
	mark    string
	clock   Clock
	timeout time.Duration
	remover background.Task

	mu   sync.Mutex
	left []backend.Claim // whose Release has failed; a session could keep them alive
}

func newBorrower(conn backend.Conn, c Config) *borrower {
	b := &borrower{conn: conn, mark: Mark(c.Base), clock: c.clock(), timeout: c.Timeout,
		details: backend.Details{Limit: 1, TTL: min(c.TTL, 15*time.Second), Owner: "anylock move"}}
	b.remover.Do = func(ctx context.Context) time.Duration {
		ctx, cancel := context.WithTimeout(ctx, b.timeout)
		defer cancel()
		b.releaseLeft(ctx)
		return 0
	}
	return b
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// with tries a batch of different names, gives those that are free to do unless there are none, and releases them.
func (b *borrower) with(ctx context.Context, names []string, do func(granted []backend.Claim) error) error {
	claims := mapped(names, func(name string) backend.Claim {
		cl := backend.Claim{Name: name, Details: b.details, NoWait: true, Holds: 1}
		cl.ID, cl.Since = digest(rand.Text())[len(b.mark):]+b.mark, b.clock.Now()
		return cl
	})
	standings, errs := make([]backend.Standing, len(claims)), make([]error, len(claims))
	call(ctx, b.conn.Acquire, claims, func(i int, s backend.Standing, err error) { standings[i], errs[i] = s, err })
	var placed, granted []backend.Claim
	for i, cl := range claims {
		s := standings[i]
		cl.Ref, cl.Seq = s.Ref, s.Seq
		if errs[i] != nil || s.State != backend.Absent {
			placed = append(placed, cl)
		}
		if errs[i] == nil && s.State == backend.Granted {
			granted = append(granted, cl)
		}
	}
	err := cmp.Or(errs...)
	defer b.release(ctx, placed, err != nil && refuses(b.conn, err))
	if err != nil || len(granted) == 0 {
		return err
	}
	return do(granted)
}

// release keeps the claims that may still be there for another try. A store that has refused both
// their Acquire and their Release does not have them.
func (b *borrower) release(ctx context.Context, claims []backend.Claim, refused bool) {
	for claims := range slices.Chunk(claims, backend.MaxBatch) {
		call(ctx, b.conn.Release, claims, func(i int, _ bool, err error) {
			if err != nil && (!refused || !refuses(b.conn, err)) {
				b.mu.Lock()
				defer b.mu.Unlock()
				b.left = append(b.left, claims[i])
				b.remover.Within(pace.Backoff(8))
			}
		})
	}
}

func (b *borrower) releaseLeft(ctx context.Context) {
	b.mu.Lock()
	left := b.left
	b.left = nil
	b.mu.Unlock()
	b.release(ctx, left, false)
}

// stop gives the last releases half of ctx's time.
func (b *borrower) stop(ctx context.Context) {
	b.remover.Stop()
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
	defer cancel()
	b.releaseLeft(ctx)
}
