package redlock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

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

	mu    sync.Mutex
	floor int64 // the last number proposed
}

func connect(clients []*redis.Client, owned bool, s backend.Settings, o options) *conn {
	ctx, hangUp := context.WithCancel(context.Background())
	c := &conn{options: o, keys: redisq.NewKeys(s.Namespace), owned: owned, hangUp: hangUp}
	c.pushes.byClaim = map[string]*announced{}
	feeds := make([]inbox.Feed, len(clients))
	for i, client := range clients {
		n := &node{Server: redisq.NewServer(client)}
		n.ordered.start(ctx, n.Server, s.Timeout, true)
		n.renewals.start(ctx, n.Server, s.Timeout, false)
		c.nodes, feeds[i] = append(c.nodes, n), c.pushes.filter(n.Feed(c.keys), i, len(clients)/2+1)
	}
	c.inbox = inbox.New(feeds...)
	return c
}

func (*conn) Info() backend.Info       { return backend.Info{Name: "redlock"} }
func (*conn) Classify(err error) error { return redisq.Classify(err) }

// propose broadcasts a call with a number that is higher than all this client has
// sent. Servers that all take it need no second round to agree on a token. It leaves
// room for n more, which a server draws if the call is not a plain one.
func (c *conn) propose(n int, build func(floor int64) *redisq.Call) *round[redisq.Reply] {
	c.mu.Lock()
	defer c.mu.Unlock()
	floor := max(c.floor+1, time.Now().UnixMicro())
	c.floor = floor + int64(n) - 1
	return c.broadcast(build(floor))
}

func (c *conn) guard(call *redisq.Call) *redisq.Call {
	call.MinUptime = c.minUptime
	return call
}

// Ping also makes sure that the servers which answer are independent.
func (c *conn) Ping(ctx context.Context) error {
	r := ask(c, func(n *node) (redisq.Identity, error) {
		if err := n.Ping(ctx, c.keys); err != nil && !redis.HasErrorPrefix(err, "MOVED") {
			return redisq.Identity{}, err
		}
		return n.Identify(ctx), nil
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
	return nil
}

func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	support := func(i int, t tally) int {
		if claims[i].Seq == 0 {
			return t.present
		}
		return t.votes
	}
	r := c.broadcastOn(c.guard(c.keys.Renew(claims, true)), func(n *node) *lane { return &n.renewals })
	if err := r.await(ctx, settled(r, len(claims), support)); err != nil {
		return err
	}
	for i := range claims {
		if n := support(i, count(r, i)); n < r.majority && n+r.unknown() >= r.majority {
			report(i, backend.Renewal{}, errTooFew)
		} else {
			report(i, backend.Renewal{Alive: n >= r.majority}, nil)
		}
	}
	return nil
}

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	for i := range claims {
		c.pushes.forget(claims[i].ID)
	}
	r := c.propose(len(claims), func(floor int64) *redisq.Call { return c.keys.Release(claims, floor) })
	if err := r.await(ctx, settled(r, len(claims), func(_ int, t tally) int { return t.present })); err != nil {
		return err
	}
	for i := range claims {
		report(i, count(r, i).present+r.unknown() >= r.majority, nil)
	}
	return nil
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	cl.Seq = 0 // the servers' own numbers may differ
	return c.write(ctx, c.keys.SetValue(&cl))
}

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	stored := append(fmt.Appendf(nil, "%d ", cl.Seq), result...)
	cl.Seq = 0
	return c.write(ctx, c.keys.Remember(&cl, stored, keep))
}

func (c *conn) write(ctx context.Context, call *redisq.Call) (bool, error) {
	r := c.broadcast(c.guard(call))
	if err := r.await(ctx, settled(r, 1, votes)); err != nil {
		return false, err
	}
	n := count(r, 0).votes
	if n < r.majority && n+r.unknown() >= r.majority {
		return false, errTooFew
	}
	return n >= r.majority, nil
}

// Recall gives the latest holder's result. An earlier one that had lost its majority may
// still have written to the other servers.
func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	type record struct {
		result []byte
		found  bool
	}
	r := ask(c, func(n *node) (rec record, err error) {
		rec.result, rec.found, err = n.Recall(ctx, c.keys, name)
		return rec, err
	})
	if err := r.await(ctx, nil); err != nil {
		return nil, false, err
	}
	var latest record
	var highest int64
	for _, a := range r.answers {
		digits, result, _ := bytes.Cut(a.value.result, []byte(" "))
		seq, err := strconv.ParseInt(string(digits), 10, 64)
		if a.value.found && err != nil {
			return nil, false, fmt.Errorf("%w: server %d has a result that cannot be read", backend.ErrInvalid, a.node+1)
		}
		if seq > highest {
			latest, highest = record{result, true}, seq
		}
	}
	return latest.result, latest.found, nil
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
		if c.owned {
			errs = append(errs, n.Client.Close())
		}
	}
	select {
	case <-stopped:
	case <-ctx.Done():
	}
	return errors.Join(errs...)
}
