package redis

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/inbox"
	"github.com/anylock/anylock/internal/redisq"
)

type conn struct {
	keys     redisq.Keys
	server   redisq.Server
	cluster  *redis.ClusterClient // nil for one server
	inbox    *inbox.Inbox
	replicas int
	owned    bool
	vetted   atomic.Bool // a Ping has found the server safe
}

func connect(client redis.UniversalClient, owned bool, s backend.Settings, o options) (backend.Conn, error) {
	c := &conn{keys: redisq.NewKeys(s.Namespace), replicas: o.replicas, owned: owned}
	switch client := client.(type) {
	case *redis.Client:
		if client != nil {
			c.server = redisq.NewServer(client)
		}
	case *redis.ClusterClient:
		if client != nil && client.Options().ReadOnly {
			return nil, errors.New("the cluster client must not read from replicas")
		}
		if client != nil {
			c.cluster, c.server = client, redisq.Server{Client: client}
		}
	}
	if c.server.Client == nil {
		return nil, fmt.Errorf("the client must be a *redis.Client or *redis.ClusterClient that is not nil; it is a %T", client)
	}
	if o.replicas < 0 {
		return nil, errors.New("the number of replicas is negative")
	}
	c.inbox = inbox.New(c.server.Feed(c.keys))
	return c, nil
}

func (*conn) Info() backend.Info       { return backend.Info{Name: "redis", OrdersClaims: true} }
func (*conn) Classify(err error) error { return redisq.Classify(err) }

func (c *conn) Ping(ctx context.Context) error {
	if c.cluster != nil {
		return c.pingCluster(ctx)
	}
	_, err := c.one(ctx, "ping", 0, c.keys.Inspect([]string{"ping"}))
	switch {
	case redis.HasErrorPrefix(err, "MOVED"), redis.HasErrorPrefix(err, "CROSSSLOT"):
		return fmt.Errorf("%w: the server is part of a cluster; use redis+cluster://, or with TLS rediss+cluster://", backend.ErrInvalid)
	case err != nil:
		return err
	}
	identity, err := c.server.Identify(ctx)
	if identity.WritableReplica {
		err = fmt.Errorf("%w: the server is a replica that takes writes, so its locks would not exclude the primary's", backend.ErrInvalid)
	}
	if err == nil {
		c.vetted.Store(true)
	}
	return err
}

func claimName(cl *backend.Claim) string { return cl.Name }
func itself(name *string) string         { return *name }

// run sends a batch, and gives answer each item's position in it and in its reply.
func run[T, R any](ctx context.Context, c *conn, items []T, name func(*T) string, replicas int,
	build func([]T) *redisq.Call, report backend.Report[R], answer func(item *T, r redisq.Reply, j int) R,
) error {
	if c.cluster != nil {
		return runOnCluster(ctx, c, items, name, replicas, build, report, answer)
	}
	r := c.server.Run(ctx, []*redisq.Call{build(items)}, replicas)[0]
	if r.Err != nil {
		return r.Err
	}
	for i := range items {
		report(i, answer(&items[i], r.Reply, i), nil)
	}
	return nil
}

// one sends a call that is about one name.
func (c *conn) one(ctx context.Context, name string, replicas int, call *redisq.Call) (reply redisq.Reply, err error) {
	failure := run(ctx, c, []string{name}, itself, replicas,
		func([]string) *redisq.Call { return call },
		func(_ int, r redisq.Reply, e error) { reply, err = r, e },
		func(_ *string, r redisq.Reply, _ int) redisq.Reply { return r })
	return reply, errors.Join(failure, err)
}

func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	if c.cluster == nil && !c.vetted.Load() { // The client may not have come from an Open that waits.
		if err := c.Ping(ctx); err != nil {
			return err
		}
	}
	return c.stand(ctx, claims, c.keys.Acquire, report)
}

func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return c.stand(ctx, claims, c.keys.Check, report)
}

func (c *conn) stand(ctx context.Context, claims []backend.Claim, build func([]backend.Claim, int64) *redisq.Call, report backend.Report[backend.Standing]) error {
	mark, sent := c.inbox.Mark(), time.Now()
	return run(ctx, c, claims, claimName, c.replicas,
		func(claims []backend.Claim) *redisq.Call { return build(claims, 0) }, report,
		func(cl *backend.Claim, r redisq.Reply, j int) backend.Standing {
			place, id := r.Place(j), cl.ID
			switch {
			case place.Seq > 0:
				return backend.Standing{State: backend.Granted, Seq: place.Seq, From: sent, NoResult: cl.SeeksResult && place.NoResult}
			case !place.Present():
				return backend.Standing{}
			}
			return backend.Standing{State: backend.Waiting, From: sent, Wait: func(ctx context.Context) (int64, error) {
				seq := c.inbox.Wait(ctx, id, mark, place.UntilExpiry)
				if c.replicas > 0 { // they may not have the grant yet
					seq = 0
				}
				return seq, nil
			}}
		})
}

func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return run(ctx, c, claims, claimName, c.replicas,
		func(claims []backend.Claim) *redisq.Call { return c.keys.Renew(claims, false) }, report,
		func(cl *backend.Claim, r redisq.Reply, j int) backend.Renewal {
			place := r.Place(j)
			return backend.Renewal{Alive: r.AllHeld() || place.Present() && (cl.Seq == 0 || cl.Seq == place.Seq)}
		})
}

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return run(ctx, c, claims, claimName, 0,
		func(claims []backend.Claim) *redisq.Call { return c.keys.Release(claims, 0) }, report,
		func(_ *backend.Claim, r redisq.Reply, j int) bool { return r.Place(j).Present() })
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	return run(ctx, c, names, itself, 0, c.keys.Inspect, report,
		func(_ *string, r redisq.Reply, j int) []backend.Entry { return r.Entries(j) })
}

func (c *conn) Names(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return c.list(ctx, c.keys.Locks(prefix), cursor)
}

func (c *conn) list(ctx context.Context, l redisq.Listing, cursor string) ([]string, string, error) {
	if c.cluster != nil {
		return c.clusterNames(ctx, l, cursor)
	}
	return c.server.Names(ctx, l, cursor)
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	r, err := c.one(ctx, cl.Name, c.replicas, c.keys.SetValue(&cl))
	return err == nil && r.Place(0).Present(), err
}

func (c *conn) Close(ctx context.Context) (err error) {
	stopped := c.inbox.Stop()
	if c.owned {
		_, err = redisq.Bound(ctx, redisq.Server{}, func() (struct{}, error) { return struct{}{}, c.server.Client.Close() })
	}
	select {
	case <-stopped:
	case <-ctx.Done():
	}
	return err
}
