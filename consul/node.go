package consul

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/sessions"
)

// Every session belongs to a node, and ends at once if that is deregistered. Consul
// deregisters an agent's node when the agent leaves, when autopilot removes it, and when
// a new leader has not heard of it. It never deregisters a node that has no agent, so
// all clients of a datacenter put their sessions on one such node.
const sharedNode = "anylock-sessions"

// longestLockDelay is Consul's limit.
const longestLockDelay = time.Minute

func (c *conn) CreateSession(ctx context.Context, ttl time.Duration) (sessions.Session, time.Duration, error) {
	entry := api.SessionEntry{Node: sharedNode, Behavior: api.SessionBehaviorDelete}
	s, applied, err := c.createSession(ctx, entry, ttl)
	if missingNode(err) {
		if err = c.registerSharedNode(ctx); err == nil {
			s, applied, err = c.createSession(ctx, entry, ttl)
		}
	}
	switch {
	case denied(err):
		onAgent, applied, err := c.createOnAgent(ctx, ttl)
		if denied(err) {
			err = fmt.Errorf("a session needs the node %q, which must be registered, or else rights on the agent's node: %w", sharedNode, err)
		}
		return onAgent, applied, err
	case err != nil:
		return nil, 0, err
	}
	return s, applied, nil
}

// registerSharedNode uses a transaction, since the catalog's own endpoint ignores the
// client's datacenter. It changes nothing if the node is already there.
func (c *conn) registerSharedNode(ctx context.Context) error {
	create := &api.NodeTxnOp{Verb: api.NodeCAS, Node: api.Node{Node: sharedNode}}
	if c.link != nil {
		create.Node.Datacenter = c.link.datacenter
	}
	ok, resp, _, err := c.client.Txn().Txn(api.TxnOps{{Node: create}}, consistent(ctx))
	if err == nil && !ok && len(resp.Errors) > 0 {
		if refusal := errors.New(resp.Errors[0].What); denied(refusal) {
			return refusal
		}
	}
	return err
}

// An agentSession belongs to an agent's node, for a token that cannot use sharedNode.
// It may end while its holders still believe in it. So it leaves its keys behind, as
// abandoned claims, under a lock delay that outlasts the holders' leases.
type agentSession struct {
	session
	tag string
}

func (s *agentSession) Tag() string { return s.tag }

func (c *conn) createOnAgent(ctx context.Context, ttl time.Duration) (sessions.Session, time.Duration, error) {
	created, ttl, err := c.createSession(ctx, api.SessionEntry{Behavior: api.SessionBehaviorRelease}, min(ttl, longestLockDelay))
	if missingNode(err) && c.inOtherDatacenter(ctx) {
		err = fmt.Errorf("%w: a lock in another datacenter needs the node %q there, and the token may not register or use it", backend.ErrDenied, sharedNode)
	}
	if err != nil {
		return nil, 0, err
	}
	s := &agentSession{created, strings.ToLower(rand.Text()[:16])}
	if !c.usedAgent.Swap(true) {
		c.abandonedSweeper.Start()
	}
	return s, min(ttl, longestLockDelay), nil
}

// inOtherDatacenter says whether the URL is known to name a datacenter other than the
// agent's. The agent's own is the nearest, so Consul lists it first.
func (c *conn) inOtherDatacenter(ctx context.Context) bool {
	if c.link == nil || c.link.datacenter == "" {
		return false
	}
	var byDistance []string
	_, err := c.client.Raw().Query("/v1/catalog/datacenters", &byDistance, (&api.QueryOptions{}).WithContext(ctx))
	return err == nil && len(byDistance) > 0 && byDistance[0] != c.link.datacenter
}
