package cas

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// forEach lets the link bound the requests.
func forEach[T any](items []T, do func(*T) error) error {
	var running errgroup.Group
	running.SetLimit(256)
	for i := range items {
		running.Go(func() error { return do(&items[i]) })
	}
	return running.Wait()
}

// page returns whole records.
func (c *conn) page(ctx context.Context, in lane, cursor string) (records []Record, next string, err error) {
	err = c.link.use(ctx, in, func(s Store) (err error) {
		records, next, err = s.List(ctx, cursor)
		return err
	})
	if err == nil {
		err = forEach(records, func(r *Record) (err error) {
			if r.Version == "" || r.Value == nil {
				*r, err = c.link.read(ctx, in, r.Key, recent)
			}
			return err
		})
	}
	return slices.DeleteFunc(records, func(r Record) bool { return r.Version == "" }), next, err
}

// survey returns the states of a page's names, and notes those that can be deleted.
func (c *conn) survey(ctx context.Context, in lane, cursor string) (states []state, next string, err error) {
	records, next, err := c.page(ctx, in, cursor)
	if err != nil {
		return nil, "", err
	}
	now, err := c.clock.read(ctx)
	for _, r := range records {
		if s, unreadable := decode(r); unreadable == nil && len(s.Name) > 0 {
			states = append(states, s)
			c.mu.Lock()
			c.bury(r.Key, &view{version: r.Version, state: s, lease: r.Lease}, now)
			c.mu.Unlock()
		}
	}
	return states, next, err
}

func (c *conn) names(ctx context.Context, prefix, cursor string, wanted func(*state) bool) (names []string, next string, err error) {
	states, next, err := c.survey(ctx, usual, cursor)
	for i := range states {
		if name := string(states[i].Name); strings.HasPrefix(name, prefix) && wanted(&states[i]) {
			names = append(names, name)
		}
	}
	return names, next, err
}

func (c *conn) Names(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return c.names(ctx, prefix, cursor, func(s *state) bool { return len(s.Claims) > 0 })
}

func (c *conn) ResultNames(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return c.names(ctx, prefix, cursor, func(s *state) bool { return s.Result != nil })
}

func (c *conn) everything(ctx context.Context) (all []Record, err error) {
	for cursor := ""; ; {
		records, next, err := c.page(ctx, usual, cursor)
		if all, cursor = append(all, records...), next; err != nil || next == "" {
			return all, err
		}
	}
}

func (c *conn) Residue(ctx context.Context) (keys []string, err error) {
	all, err := c.everything(ctx)
	for _, r := range all {
		if r.Key != c.floor.key {
			keys = append(keys, r.Key)
		}
	}
	return keys, err
}

func (c *conn) Purge(ctx context.Context) error {
	all, err := c.everything(ctx)
	return errors.Join(err, forEach(all, func(r *Record) error { return c.delete(ctx, usual, r.Key, r.Version) }))
}
