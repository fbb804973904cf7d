package redlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/inbox"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/redisq"
)

type conn struct {
	options
	keys   redisq.Keys
	nodes  []*node
	inbox  *inbox.Inbox
	pushes pushes
	owned  bool
	hangUp context.CancelFunc
	vetted atomic.Bool // a Ping has found the servers independent

	mu    sync.Mutex
	floor int64 // the last number proposed
}

func connect(clients []*redis.Client, owned bool, s backend.Settings, o options) *conn {
	ctx, hangUp := context.WithCancel(context.Background())
	c := &conn{options: o, keys: redisq.NewKeys(s.Namespace), owned: owned, hangUp: hangUp}
	c.pushes.byClaim = map[string]*announced{}
	feeds := make([]inbox.Feed, len(clients))
	for i, client := range clients {
		n := &node{Server: redisq.NewServer(client), reads: semaphore.NewWeighted(maxReads)}
		n.missed = newMissedReleases(n.Server, s.Timeout)
		n.ordered.start(ctx, n.Server, s.Timeout, true)
		n.renewals.start(ctx, n.Server, s.Timeout, false)
		c.nodes, feeds[i] = append(c.nodes, n), c.pushes.filter(n.Feed(c.keys), i, len(clients)/2+1)
	}
	c.inbox = inbox.New(feeds...)
	return c
}

func (*conn) Info() backend.Info       { return backend.Info{Name: "redlock", GroupsSharers: true} }
func (*conn) Classify(err error) error { return redisq.Classify(err) }

// propose broadcasts a call with a floor, which is a number higher than all that this client has
// sent. A server numbers a grant with the floor unless its counter is ahead, so the servers mostly
// agree on a token with no second round. A server may draw a number for each of the call's n items,
// so the next floor leaves room for those.
func (c *conn) propose(n int, build func(floor int64) *redisq.Call) *round[redisq.Reply] {
	c.mu.Lock()
	defer c.mu.Unlock()
	floor := max(c.floor+1, time.Now().UnixMicro())
	c.floor = floor + int64(n) - 1
	return c.broadcast(build(floor))
}

// guard makes a server refuse a call if it has not been up for min_uptime.
func (c *conn) guard(call *redisq.Call) *redisq.Call {
	call.MinUptime = c.minUptime
	return call
}

// Ping also makes sure that the servers which answer are independent.
func (c *conn) Ping(ctx context.Context) error {
	r := ask(ctx, c, func(n *node) (redisq.Identity, error) {
		if err := n.Ping(ctx, c.keys); err != nil && !redis.HasErrorPrefix(err, "MOVED") {
			return redisq.Identity{}, err
		}
		return n.Identify(ctx)
	})
	if err := r.await(ctx, func() bool { return false }); err != nil {
		return err
	}
	for i, a := range r.answers {
		if a.value.Dependent {
			return fmt.Errorf("%w: server %d is a replica or part of a cluster; RedLock needs independent ones", backend.ErrInvalid, a.node+1)
		}
		for _, b := range r.answers[:i] {
			if a.value.RunID != "" && a.value.RunID == b.value.RunID {
				return fmt.Errorf("%w: %w", backend.ErrInvalid, errSameServer(min(a.node, b.node), max(a.node, b.node)))
			}
		}
	}
	c.vetted.Store(true)
	return nil
}

// Renew confirms a grant if a majority votes for the claim, and at least one voter has its Seq. The
// rest may have numbered their votes in their own way. One is always to be found, because a majority
// had the Seq when the claim was granted, and any two majorities share a server.
func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	support := func(i int, t tally) int {
		if claims[i].Seq == 0 {
			return t.present
		}
		return t.votes
	}
	r := c.broadcastOn(c.guard(c.keys.Renew(claims, false)), func(n *node) *callLane { return &n.renewals })
	if err := r.await(ctx, settled(r, len(claims), support)); err != nil {
		return err
	}
	var disputed []backend.Claim // those that some voter has numbered in its own way
	for i, cl := range claims {
		n := support(i, count(r, i))
		supported, err := r.isMajority(n)
		if err != nil {
			report(i, backend.Renewal{}, err)
			continue
		}
		agreeing := n
		if cl.Seq != 0 {
			agreeing = votesNumbered(r, i, cl.Seq)
		}
		alive := supported && agreeing > 0
		if report(i, backend.Renewal{Alive: alive}, nil); alive && agreeing < n {
			disputed = append(disputed, cl)
		}
	}
	if len(disputed) > 0 {
		c.broadcastOn(c.guard(c.keys.Renew(disputed, true)), func(n *node) *callLane { return &n.renewals })
	}
	return nil
}

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	for i := range claims {
		c.pushes.forget(claims[i].ID)
	}
	r := c.propose(len(claims), func(floor int64) *redisq.Call { return c.keys.Release(claims, floor) })
	if err := r.await(ctx, settled(r, len(claims), presence)); err != nil {
		return err
	}
	for i := range claims {
		report(i, count(r, i).present+r.unknown() >= r.majority, nil)
	}
	return nil
}

func (c *conn) Close(ctx context.Context) error {
	stopped := c.inbox.Stop()
	// The slower servers are still to be sent the last releases.
	busy := func(n *node) bool { return n.ordered.backlog.Load() > 0 }
	for end := time.Now().Add(grace); slices.ContainsFunc(c.nodes, busy) && ctx.Err() == nil && time.Now().Before(end); {
		pace.Sleep(ctx, time.Millisecond, nil)
	}
	c.hangUp()
	var errs []error
	for _, n := range c.nodes {
		if n.missed.repeater.Stop(); c.owned {
			errs = append(errs, n.Client.Close())
		}
	}
	select {
	case <-stopped:
	case <-ctx.Done():
	}
	return errors.Join(errs...)
}
