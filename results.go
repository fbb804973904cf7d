package anylock

import (
	"cmp"
	"context"
	"crypto/sha256"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/optional"
)

// A Result describes a record that [Client.Once] has stored.
type Result struct {
	Key string
	// Size is the length of the result in bytes.
	Size int
	// Expires is when the store may drop the record, by this machine's clock. Some stores round it up.
	Expires time.Time
}

// Recall returns the result that [Client.Once] has stored under a key, if there is one. It takes no
// lock, so it does not wait for a function that is still running.
func (c *Client) Recall(ctx context.Context, key string) (result []byte, found bool, err error) {
	var r backend.Recalled
	if err = cmp.Or(checkName(key), mayRead(ctx, c.draining)); err == nil {
		r, err = c.transport.Recall(ctx, c.draining, c.timeout, layout.OncePrefix+key)
	}
	return r.Result, r.Found, c.fail("recall", key, err)
}

// Forget removes the result under a key, if there is one, so that the next [Client.Once] runs its
// function again. It waits for the key's lock as Once does, so it also removes the result of a function
// that is running. After an error the result may or may not be gone, and Forget is safe to repeat.
//
// On RedLock it gives [ErrUnavailable] unless every server answers. If the driver does not implement
// backend.Archive, its error matches [errors.ErrUnsupported].
func (c *Client) Forget(ctx context.Context, key string) error {
	return c.fail("forget", key, c.forget(ctx, key))
}

func (c *Client) forget(ctx context.Context, key string) error {
	archive, ok := c.conn.(backend.Archive)
	switch err := checkName(key); {
	case err != nil:
		return err
	case !ok:
		return optional.ErrNoArchive
	case c.isUnder(ctx, layout.OncePrefix+key):
		return ErrDeadlock
	}
	options := newAcquireOptions(nil)
	k := c.newAcquire(ctx, key, layout.OncePrefix+key, &options)
	k.lease.undisclosed = true // Observers hear only of the locks that the program takes.
	lease, err := c.obtain(ctx, k)
	if err != nil {
		return err
	}
	defer func() { _ = c.unlock(lease) }() // A release that fails goes on in the background.
	return lease.write(func(cl backend.Claim) (engine.WriteOutcome, error) {
		held, err := c.transport.Write(ctx, c.closing, func(ctx context.Context) (bool, error) { return archive.Forget(ctx, cl) })
		return ifHeld(held, engine.Unchanged), err
	})
}

// Results yields each record of [Client.Once] whose key starts with prefix, in no set order. It is not
// a snapshot, and needs about 40 bytes of memory for each key. An error is the last thing it yields.
// If the driver does not implement backend.Archive, that error matches [errors.ErrUnsupported].
func (c *Client) Results(ctx context.Context, prefix string) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		if err := c.results(ctx, prefix, yield); err != nil {
			yield(Result{}, c.fail("results", prefix, err))
		}
	}
}

func (c *Client) results(ctx context.Context, prefix string, yield func(Result, error) bool) error {
	if len(prefix) > maxName {
		return checkName(prefix)
	}
	archive := optional.Archive(c.conn)
	for names, err := range c.batchesOfNames(ctx, archive.ResultNames, layout.OncePrefix+prefix) {
		var stored []backend.Archived
		if err == nil {
			err = c.read(ctx, func(ctx context.Context) (err error) {
				stored, err = batch.All(ctx, archive.ReadResults, names)
				return err
			})
		}
		if err != nil {
			return err
		}
		now := time.Now()
		for i, s := range stored {
			if s.Found && !yield(Result{Key: strings.TrimPrefix(names[i], layout.OncePrefix), Size: len(s.Result), Expires: now.Add(s.Left)}, nil) {
				return nil
			}
		}
	}
	return nil
}

// batchesOfNames goes through the pages of a driver's listing, and yields each name once.
func (c *Client) batchesOfNames(ctx context.Context, list batch.Listing, prefix string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		seen := map[[16]byte]bool{} // A digest is smaller than most names.
		isRepeat := func(name string) bool {
			sum := sha256.Sum256([]byte(name))
			repeat := seen[[16]byte(sum[:])]
			seen[[16]byte(sum[:])] = true
			return repeat
		}
		for cursor := ""; ; {
			var names []string
			if err := c.read(ctx, func(ctx context.Context) (err error) {
				names, cursor, err = list(ctx, prefix, cursor)
				return err
			}); err != nil {
				yield(nil, err)
				return
			}
			for names := range slices.Chunk(slices.DeleteFunc(names, isRepeat), backend.MaxBatch) {
				if !yield(names, nil) {
					return
				}
			}
			if cursor == "" {
				return
			}
		}
	}
}
