package consul

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/background"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
	"github.com/anylock/anylock/internal/sessions"
)

type conn struct {
	client   *api.Client
	link     *link // nil if the client is the user's
	prefix   string
	pool     *sessions.Pool
	watches  *semaphore.Weighted
	ordinary *semaphore.Weighted // see takeTurn
	// contended has the names on which a claim lately had to wait. The next claim on one joins the
	// queue without first trying the main key.
	contended       queue.Recent[struct{}]
	listings        queue.Listings
	lastResultWrite atomic.Int64 // how long it took
	renewals        renewals
	minTTL          atomic.Int64 // the server's, once it has said
	noURLs          atomic.Bool  // the namespace's keys can be read only by transactions
	sweeper         background.Task

	abandonedSweeper background.Task
	usedAgent        atomic.Bool // a session has been made on the agent's node
}

func connect(client *api.Client, l *link, s backend.Settings) *conn {
	// A key cannot start with a slash.
	c := &conn{client: client, link: l, prefix: layout.Prefix(strings.TrimLeft(s.Namespace, "/"), "/"),
		watches: semaphore.NewWeighted(maxWatches), ordinary: semaphore.NewWeighted(maxOrdinary)}
	c.pool, c.sweeper.Do, c.abandonedSweeper.Do = sessions.NewPool(c), c.sweep, c.sweepAbandoned
	c.noURLs.Store(!survivesURL(c.prefix))
	return c
}

func (*conn) Info() backend.Info {
	return backend.Info{Name: "consul", Sessions: true, GroupsSharers: true}
}

func (*conn) Classify(err error) error { return classify(err) }

func (c *conn) Ping(ctx context.Context) error {
	tries := 1
	if c.link != nil {
		tries = max(len(c.link.agents.Hosts), 1)
	}
	var err error
	for deadline, _ := ctx.Deadline(); tries > 0; tries-- {
		ctx, cancel := context.WithTimeout(ctx, time.Until(deadline)/time.Duration(tries))
		err = c.mayRead(ctx, c.prefix+"=ping")
		if cancel(); err == nil {
			break
		}
	}
	return err
}

func writing(ctx context.Context) *api.WriteOptions { return (&api.WriteOptions{}).WithContext(ctx) }

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return c.pool.Release(urgent(ctx), claims, report)
}

func (c *conn) Remove(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	remove := func(_ *backend.Claim, key string) []api.KVTxnOp { return []api.KVTxnOp{{Verb: api.KVDelete, Key: key}} }
	for i, o := range c.applyIf(ctx, claims, anyKey, remove) {
		report(i, o.found, o.err)
	}
	return nil
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	o := c.applyIf(urgent(ctx), []backend.Claim{cl}, granted, func(cl *backend.Claim, key string) []api.KVTxnOp {
		if key == c.main(cl.Name) {
			return []api.KVTxnOp{c.lockMain(cl, c.pool.SessionOf(cl), cl.Seq)}
		}
		return []api.KVTxnOp{c.lockQueued(cl, c.pool.SessionOf(cl))}
	})[0]
	return o.found, o.err
}

func (c *conn) Residue(ctx context.Context) ([]string, error) { return c.keys(ctx, c.prefix, "") }

func (c *conn) Purge(ctx context.Context) error {
	purge := newPart(api.KVTxnOp{Verb: api.KVDeleteTree, Key: c.prefix})
	c.commit(ctx, purge)
	return purge.err
}

func (c *conn) Close(ctx context.Context) error {
	c.stopSweeping()
	return errors.Join(c.pool.Close(ctx), c.Disconnect(ctx))
}

// Disconnect destroys no session. Only Renew and Acquire keep a session alive, so each then
// expires, even on a user's client that stays open.
func (c *conn) Disconnect(context.Context) error {
	if c.stopSweeping(); c.link != nil {
		c.link.CloseIdleConnections()
	}
	return nil
}

func (c *conn) stopSweeping() {
	c.sweeper.Stop()
	c.abandonedSweeper.Stop()
}
