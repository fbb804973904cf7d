package anylock

import (
	"bytes"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/layout"
)

// Status is who holds a lock and who waits for it, each in order.
type Status struct {
	Name    string  `json:"name"`
	Holders []Claim `json:"holders"`
	Waiters []Claim `json:"waiters"`
}

// A Claim is a place in a lock's queue. A client's exclusive calls on one name share a claim, unless
// they are [Fair]. Another library's claim has an ID and ModeExclusive, and on Kubernetes also an
// Owner.
type Claim struct {
	ID    string `json:"id"`
	Owner string `json:"owner"`
	// Token is the fencing token of a holder's grant, and is 0 for a waiter. While a client passes the
	// lock among its callers, their tokens are up to 255 higher.
	Token int64 `json:"token,string"`
	// Since is when the claim was made, by its owner's clock. If the claim waited for a second or more, it
	// is the time of the grant instead. That update appears half a second after the grant.
	Since time.Time `json:"since,omitzero"`
	Value []byte    `json:"value,omitempty"`
	Mode  Mode      `json:"mode"`
	// Permits is the n of Permits(n), in ModePermit.
	Permits int `json:"permits,omitempty"`
	// TTL is what the claim asked for.
	TTL time.Duration `json:"ttl_ns"`
}

// Mode is the kind of a claim.
type Mode string

// The modes.
const (
	ModeExclusive Mode = "exclusive"
	ModeShared    Mode = "shared"
	ModePermit    Mode = "permit"
)

func modeOf(limit int) Mode {
	switch limit {
	case 1:
		return ModeExclusive
	case backend.Unlimited:
		return ModeShared
	}
	return ModePermit
}

// Inspect returns the status of a name. A free name has no holders and no waiters.
func (c *Client) Inspect(ctx context.Context, name string) (Status, error) {
	return c.inspectIn(ctx, lockNames, name)
}

func (c *Client) inspectIn(ctx context.Context, kind nameKind, name string) (Status, error) {
	if err := c.checkNameOf(kind, name); err != nil {
		return Status{}, c.fail("inspect", name, err)
	}
	queues, err := c.inspect(ctx, []string{kind.inStore(name)})
	if err != nil {
		return Status{}, c.fail("inspect", name, err)
	}
	return statusOf(name, queues[0]), nil
}

// List yields the status of each name that starts with prefix and has claims, in
// no set order. It is not a snapshot. An error is the last thing it yields. [Client.OnceLocks] has the locks of Once.
func (c *Client) List(ctx context.Context, prefix string) iter.Seq2[Status, error] {
	return c.listIn(ctx, lockNames, prefix)
}

func (c *Client) listIn(ctx context.Context, kind nameKind, prefix string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		if err := c.list(ctx, kind, prefix, yield); err != nil {
			yield(Status{}, c.fail("list", prefix, err))
		}
	}
}

func (c *Client) list(ctx context.Context, kind nameKind, prefix string, yield func(Status, error) bool) error {
	if len(prefix) > maxName {
		return checkName(prefix)
	}
	for keys, err := range c.batchesOfNames(ctx, c.conn.Names, kind.inStore(prefix)) {
		if err != nil {
			return err
		}
		keys = slices.DeleteFunc(keys, func(key string) bool {
			name, once, ok := layout.UserName(key)
			return !ok || nameKind(once) != kind || checkName(name) != nil
		})
		if len(keys) == 0 {
			continue
		}
		queues, err := c.inspect(ctx, keys)
		if err != nil {
			return err
		}
		for i, entries := range queues {
			if name, _, _ := layout.UserName(keys[i]); len(entries) > 0 && !yield(statusOf(name, entries), nil) {
				return nil
			}
		}
	}
	return nil
}

func (c *Client) inspect(ctx context.Context, keys []string) ([][]backend.Entry, error) {
	var queues [][]backend.Entry
	if err := c.read(ctx, func(ctx context.Context) (err error) {
		queues, err = batch.All(ctx, c.conn.Inspect, keys)
		return err
	}); err != nil {
		return nil, err
	}
	return queues, nil
}

func statusOf(name string, entries []backend.Entry) Status {
	s := Status{Name: name}
	for _, e := range entries {
		cl := Claim{ID: e.ID, Owner: e.Owner, Since: e.Since, Value: bytes.Clone(e.Value), Mode: modeOf(e.Limit), TTL: e.TTL}
		if cl.Mode == ModePermit {
			cl.Permits = e.Limit
		}
		if !e.Granted {
			s.Waiters = append(s.Waiters, cl)
			continue
		}
		if e.Seq <= backend.MaxSeq {
			cl.Token = e.Seq << engine.TurnBits
		}
		s.Holders = append(s.Holders, cl)
	}
	return s
}
