package move

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/optional"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/secret"
)

// patience is for how many timeouts a tool that has begun its work waits for a store.
const patience = 10

// A Store says which store a tool has looked at, without its secrets.
type Store struct {
	Backend   string `json:"backend"`
	Namespace string `json:"namespace"`
}

func (s Store) String() string { return fmt.Sprintf("%s (namespace %q)", s.Backend, s.Namespace) }

// Flags are those of the commands.
type Flags struct {
	// Namespace is nil unless the fleet sets one with WithNamespace.
	Namespace *string
	// Force overrides the refusals that rest on a guess about the fleet. Each of them says so.
	Force bool
}

// A tool is a connection to both stores of a move, with no client above it.
type tool struct {
	*during
	config   Config
	flags    Flags
	oldBase  int64
	secrets  *secret.Keeper
	old, new Store
}

// newTool takes a "during" URL. It asks no store.
func newTool(url string, flags Flags) (*tool, error) {
	options := dsn.DefaultOptions()
	target, err := dsn.Parse(url, &options)
	if namespace := flags.Namespace; namespace != nil {
		options.Namespace, options.OldNamespace = *namespace, *namespace
	}
	switch {
	case err != nil:
	case target.Old == nil:
		err = errors.New(`the URL has no from; give the "during" URL that "anylock move plan" printed`)
	case options.Timeout < time.Millisecond || options.TTL < backend.MinTTL:
		err = errors.New("the timeout must be at least 1ms, and the TTL 100ms")
	default:
		err = dsn.CheckNamespace(options.Namespace)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	t := &tool{config: Config{Settings: options.Settings, Base: *target.TokenBase}, flags: flags, secrets: target.Secrets}
	if base := target.Old.TokenBase; base != nil { // Only a client may write the switch record of the last move.
		t.oldBase, target.Old.TokenBase = *base, nil
	}
	var conn backend.Conn
	b, err := Backend(target, func(string) string { return options.OldNamespace })
	if err == nil {
		conn, err = b.Connect(options.Settings)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", backend.ErrInvalid, t.secrets.Redact(err))
	}
	t.during = conn.(*during)
	t.stores[oldSide] = based{t.stores[oldSide], t.oldBase}
	t.old, t.new = Store{t.stores[oldSide].Info().Name, options.OldNamespace}, Store{t.Info().Name, options.Namespace}
	return t, nil
}

func (t *tool) close() {
	ctx, cancel := context.WithTimeout(context.Background(), t.config.Timeout)
	defer cancel()
	_ = t.Close(ctx) // What is left expires.
}

// attempt calls do with the timeout. Its error has a kind, names the store and has no secret.
func (t *tool) attempt(ctx context.Context, do func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, t.config.Timeout)
	defer cancel()
	err := do(limited)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, ErrUnsafe):
		return err
	case !errors.As(err, new(*oldError)) && !errors.Is(err, backend.ErrInvalid):
		err = fmt.Errorf("the new store (%s): %w", t.new.Backend, err)
	}
	if kind := kindOf(t, err); !errors.Is(err, kind) {
		err = fmt.Errorf("%w: %w", kind, err)
	}
	return t.secrets.Redact(err)
}

// persist is attempt, repeated through an outage of a few timeouts.
func (t *tool) persist(ctx context.Context, do func(context.Context) error) error {
	start := time.Now()
	for failures := 1; ; failures++ {
		err := t.attempt(ctx, do)
		if !errors.Is(err, backend.ErrUnavailable) || time.Since(start) > patience*t.config.Timeout {
			return err
		}
		pace.Sleep(ctx, pace.Backoff(failures), nil)
	}
}

// batches goes through a listing of one store's. A name may come more than once.
func (t *tool) batches(ctx context.Context, s side, list batch.Listing, prefix string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		for cursor := ""; ; {
			var names []string
			var next string
			if err := t.persist(ctx, func(ctx context.Context) (err error) {
				names, next, err = list(ctx, prefix, cursor)
				return t.blame(s, err)
			}); err != nil {
				yield(nil, err)
				return
			}
			slices.Sort(names)
			for names := range slices.Chunk(slices.Compact(names), backend.MaxBatch) {
				if !yield(names, nil) {
					return
				}
			}
			if cursor = next; cursor == "" {
				return
			}
		}
	}
}

func (t *tool) readResults(ctx context.Context, s side, names []string) (stored []backend.Archived, err error) {
	err = t.persist(ctx, func(ctx context.Context) (err error) {
		stored, err = batch.All(ctx, t.stores[s].ReadResults, names)
		return t.blame(s, err)
	})
	return stored, err
}

// readBoth calls a method that reads in both stores at once.
func readBoth[R any](ctx context.Context, d *during, names []string, m func(side) method[string, R]) (results [2][]R, err error) {
	err = d.inBoth(func(s side, _ optional.Conn) (err error) {
		results[s], err = batch.All(ctx, m(s), names)
		return err
	})
	return results, err
}
