package consul

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/sessions"
)

type conn struct {
	client     *api.Client
	link       *link // nil if the client is the user's
	prefix     string
	pool       *sessions.Pool
	watches    *semaphore.Weighted
	contention contention
	minTTL     atomic.Int64 // the server's, once it has said
	sweeper    pace.Chore
}

func connect(client *api.Client, l *link, s backend.Settings) *conn {
	// A key cannot start with a slash.
	c := &conn{client: client, link: l, prefix: layout.Prefix(strings.TrimLeft(s.Namespace, "/"), "/"), watches: semaphore.NewWeighted(maxWatches)}
	c.pool, c.sweeper.Do = sessions.NewPool(c), c.sweep
	return c
}

func (*conn) Info() backend.Info { return backend.Info{Name: "consul", Sessions: true} }

func (*conn) Classify(err error) error {
	// A transaction's error has no status code.
	text := err.Error()
	switch {
	case strings.Contains(text, "Permission denied"), strings.Contains(text, "ACL not found"), strings.Contains(text, "response code: 403"):
		return backend.ErrDenied
	case strings.Contains(text, "No path to datacenter"), strings.Contains(text, "HTTP request to an HTTPS server"):
		return backend.ErrInvalid
	}
	return backend.ErrUnavailable
}

func (c *conn) Ping(ctx context.Context) error {
	tries := 1
	if c.link != nil {
		tries = max(len(c.link.agents.Hosts), 1)
	}
	var err error
	for deadline, _ := ctx.Deadline(); tries > 0; tries-- {
		ctx, cancel := context.WithTimeout(ctx, time.Until(deadline)/time.Duration(tries))
		_, _, err = c.client.KV().Get(c.prefix+"=ping", consistent(ctx))
		if cancel(); err == nil {
			break
		}
	}
	return err
}

func writing(ctx context.Context) *api.WriteOptions { return (&api.WriteOptions{}).WithContext(ctx) }

func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return c.pool.Renew(ctx, claims, report)
}

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return c.pool.Release(ctx, claims, report)
}

func (c *conn) Remove(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	remove := func(_ *backend.Claim, key string) []api.KVTxnOp { return []api.KVTxnOp{{Verb: api.KVDelete, Key: key}} }
	for i, p := range c.whileThere(ctx, claims, remove) {
		found, err := p.outcome()
		report(i, found, err)
	}
	return nil
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	return c.whileThere(ctx, []backend.Claim{cl}, func(cl *backend.Claim, key string) []api.KVTxnOp {
		if key == c.queued(cl) {
			return []api.KVTxnOp{c.lockQueued(cl, c.pool.SessionOf(cl))}
		}
		return []api.KVTxnOp{c.lockMain(cl, c.pool.SessionOf(cl), cl.Seq)}
	})[0].outcome()
}

func (c *conn) Residue(ctx context.Context) ([]string, error) {
	keys, _, err := c.client.KV().Keys(c.prefix, "", consistent(ctx))
	return keys, err
}

func (c *conn) Purge(ctx context.Context) error {
	_, err := c.client.KV().DeleteTree(c.prefix, writing(ctx))
	return err
}

func (c *conn) Close(ctx context.Context) error {
	c.sweeper.Stop()
	err := c.pool.Close(ctx)
	if c.link != nil {
		c.link.CloseIdleConnections()
	}
	return err
}
