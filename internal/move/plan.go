package move

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/layout"
)

// URLs are those of the two rollouts.
type URLs struct {
	During string `json:"during"`
	After  string `json:"after"`

	Old, New Store `json:"-"`
	// Warnings say what the operator should know before going on.
	Warnings []string `json:"-"`
}

// Plan checks both stores, and picks the base. It only takes and releases locks of its own.
func Plan(ctx context.Context, oldURL, newURL string, flags Flags) (URLs, error) {
	warnings, err := compareURLs(oldURL, newURL, flags)
	if err != nil {
		return URLs{}, fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	unbased, _ := dsn.MoveURLs(oldURL, newURL, 0)
	t, err := newTool(unbased, flags)
	if err != nil {
		return URLs{}, err
	}
	defer t.close()
	if err := t.attempt(ctx, t.Ping); err != nil {
		return URLs{}, err
	}
	base, err := t.pickBase(ctx)
	if err != nil {
		return URLs{}, err
	}
	more, err := t.warnings(ctx)
	if err != nil {
		return URLs{}, err
	}
	during, after := dsn.MoveURLs(oldURL, newURL, base)
	return URLs{During: during, After: after, Old: t.old, New: t.new, Warnings: append(warnings, more...)}, nil
}

// compareURLs finds what can be told without asking a store.
func compareURLs(oldURL, newURL string, flags Flags) (warnings []string, err error) {
	var targets [2]dsn.Target
	options := [2]dsn.Options{dsn.DefaultOptions(), dsn.DefaultOptions()}
	for s, url := range [2]string{oldURL, newURL} {
		if targets[s], err = dsn.Parse(url, &options[s]); err == nil && targets[s].Old != nil {
			err = errors.New("it has from; finish one move before the next")
		}
		if err != nil {
			return nil, fmt.Errorf("the %s URL: %w", sideNames[s], err)
		}
	}
	old, next, unset := options[oldSide], options[newSide], dsn.DefaultOptions()
	separator := targets[oldSide].Separator()
	if flags.Namespace == nil && targets[oldSide].SameAs(&targets[newSide]) &&
		(strings.HasPrefix(old.Namespace, next.Namespace+separator) || strings.HasPrefix(next.Namespace, old.Namespace+separator)) {
		return nil, fmt.Errorf("one of the namespaces %q and %q is inside the other, so their keys can collide", old.Namespace, next.Namespace)
	}
	for param, dropped := range map[string]bool{
		"ttl":     old.TTL != unset.TTL && next.TTL == unset.TTL,
		"timeout": old.Timeout != unset.Timeout && next.Timeout == unset.Timeout,
		"owner":   old.Owner != "" && next.Owner == "",
		"connect": old.Lazy && !next.Lazy,
		"names":   old.PlainNames && !next.PlainNames,
	} {
		if dropped {
			warnings = append(warnings, fmt.Sprintf("the old URL sets %s and the new one does not; to keep it, add it there", param))
		}
	}
	slices.Sort(warnings)
	return warnings, nil
}

func (t *tool) warnings(ctx context.Context) (warnings []string, err error) {
	const noCopy = `the driver of %s cannot list results, so "move copy" will fail; go on without it only if the fleet does not use Once`
	if err := t.attempt(ctx, func(ctx context.Context) error {
		_, _, err := t.stores[oldSide].ResultNames(ctx, layout.OncePrefix+rand.Text(), "")
		return t.blame(oldSide, err)
	}); errors.Is(err, errors.ErrUnsupported) {
		warnings = append(warnings, fmt.Sprintf(noCopy, t.old))
	} else if err != nil {
		return nil, err
	}
	for names, err := range t.batches(ctx, newSide, t.stores[newSide].ResultNames, layout.OncePrefix) {
		var stored []backend.Archived
		if err == nil {
			stored, err = t.readResults(ctx, newSide, names)
		}
		switch {
		case errors.Is(err, errors.ErrUnsupported):
			return append(warnings, fmt.Sprintf(noCopy, t.new)), nil
		case err != nil:
			return nil, err
		case slices.ContainsFunc(stored, func(a backend.Archived) bool { return a.Found }):
			return append(warnings, fmt.Sprintf(`%s already has Once records, and "move copy" will remove those that the old store lacks; `+
				`if another application uses it, pick another namespace`, t.new)), nil
		}
	}
	return warnings, nil
}
