package raft

import (
	"context"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
)

// longestAwait bounds the delay of a waiter whose node has frozen or been cut off.
const longestAwait = 4 * time.Second

type conn struct {
	*router
	prefix string
	owned  *Node
}

func connect(r *router, s backend.Settings) *conn {
	return &conn{router: r, prefix: s.Namespace + "\x00"}
}

func (*conn) Info() backend.Info   { return backend.Info{Name: "raft", OrdersClaims: true} }
func (*conn) Classify(error) error { return backend.ErrUnavailable }

func (c *conn) Ping(ctx context.Context) error {
	if c.local != nil {
		return c.ready(ctx)
	}
	_, err := c.send(ctx, command{Op: opTick})
	return err
}

func (c *conn) item(cl *backend.Claim) item {
	return item{Key: c.prefix + cl.Name, ID: cl.ID, Seq: cl.Seq}
}

func (c *conn) named(names []string) []item {
	items := make([]item, len(names))
	for i, name := range names {
		items[i].Key = c.prefix + name
	}
	return items
}

func sendBatch[R any](ctx context.Context, c *conn, op op, claims []backend.Claim, report backend.Report[R], result func(item, answer) R) error {
	items := make([]item, len(claims))
	for i := range claims {
		if items[i] = c.item(&claims[i]); op == opAcquire {
			items[i].NoWait, items[i].Data = claims[i].NoWait, layout.Record(&claims[i].Details)
		}
	}
	return sendItems(ctx, c, op, items, report, result)
}

func sendItems[R any](ctx context.Context, c *conn, op op, items []item, report backend.Report[R], result func(item, answer) R) error {
	r, err := c.send(ctx, command{Op: op, Items: items})
	if err != nil {
		return err
	}
	for i, a := range r.Answers {
		report(i, result(items[i], a), nil)
	}
	return nil
}

func (c *conn) one(ctx context.Context, op op, it item) (answer, error) {
	r, err := c.send(ctx, command{Op: op, Items: []item{it}})
	if err != nil {
		return answer{}, err
	}
	return r.Answers[0], nil
}

func (c *conn) standing(it item, a answer) backend.Standing {
	s := backend.Standing{State: a.State, Seq: a.Seq, Order: a.Order, NoResult: a.NoResult}
	if s.State == backend.Waiting {
		s.Wait = func(ctx context.Context) (int64, error) {
			// The request keeps its own deadline, so that a short wait is no sign of a bad node.
			awaiting, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestAwait)
			defer cancel()
			defer context.AfterFunc(ctx, cancel)()
			a, err := c.one(awaiting, opAwait, item{Key: it.Key, ID: it.ID})
			return a.Seq, err
		}
	}
	return s
}

func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return sendBatch(ctx, c, opAcquire, claims, report, c.standing)
}

func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return sendBatch(ctx, c, opCheck, claims, report, c.standing)
}

func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return sendBatch(ctx, c, opRenew, claims, report, func(_ item, a answer) backend.Renewal { return backend.Renewal{Alive: a.OK} })
}

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return sendBatch(ctx, c, opRelease, claims, report, func(_ item, a answer) bool { return a.OK })
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	return sendItems(ctx, c, opInspect, c.named(names), report, func(_ item, a answer) []backend.Entry { return a.Entries })
}

func (c *conn) list(ctx context.Context, op op, prefix string) ([]string, error) {
	r, err := c.send(ctx, command{Op: op, Items: []item{{Key: c.prefix + prefix}}})
	if err != nil {
		return nil, err
	}
	return c.namesOf(r.Names), nil
}

func (c *conn) namesOf(keys []string) []string {
	for i, key := range keys {
		keys[i] = strings.TrimPrefix(key, c.prefix)
	}
	return keys
}

func (c *conn) Names(ctx context.Context, prefix, _ string) ([]string, string, error) {
	names, err := c.list(ctx, opNames, prefix)
	return names, "", err
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	it := c.item(&cl)
	it.Data, it.Keep = cl.Value, cl.Since.UnixMicro()
	a, err := c.one(ctx, opSetValue, it)
	return a.OK, err
}

func (c *conn) Residue(ctx context.Context) ([]string, error) { return c.list(ctx, opResidue, "") }

// Purge has nothing to do: there is no counter for a namespace, and the rest expires.
func (*conn) Purge(context.Context) error { return nil }

func (c *conn) Close(context.Context) error {
	if c.sockets.Close(); c.owned != nil {
		return c.owned.Close()
	}
	return nil
}
