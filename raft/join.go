package raft

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/anylock/anylock/internal/pace"
)

// A hello is what a node says of itself.
type hello struct {
	Self   raft.ServerAddress
	Peers  []string
	Formed bool // it has a log
}

func (n *Node) hello() hello {
	return hello{Self: n.port.self, Peers: n.config.Peers, Formed: n.raft.LastIndex() > 0}
}

func (n *Node) members() []raft.Server { return n.raft.GetConfiguration().Configuration().Servers }

// findCluster runs until a leader has confirmed that the node is a member. It runs only
// once, so a node that is removed after that stays out until it is started again.
func (n *Node) findCluster() {
	for failures := 1; n.port.ctx.Err() == nil; failures++ {
		err := n.enter()
		if err == nil {
			n.trouble.Store(nil)
			close(n.joined)
			return
		}
		err = fmt.Errorf("%s has not joined its cluster: %w", n.config.Address, err)
		n.trouble.Store(&err)
		pace.Sleep(n.port.ctx, pace.Backoff(failures), nil)
	}
}

func (n *Node) enter() error {
	ctx, cancel := context.WithTimeout(n.port.ctx, ioTimeout)
	defer cancel()
	if !n.hello().Formed {
		if err := n.formOrJoin(ctx); err != nil {
			return err
		}
	}
	if len(n.members()) == 0 {
		return errors.New("no leader has sent it the log yet")
	}
	return n.rejoin(ctx)
}

// formOrJoin forms a cluster only if every peer answers and none has a log, so there
// can be no other. The first of the peers does that for all.
func (n *Node) formOrJoin(ctx context.Context) (trouble error) {
	var cluster raft.Configuration
	for _, peer := range n.config.Peers {
		h := n.hello()
		if peer != n.config.Address {
			var err error
			if h, err = n.askHello(ctx, peer); err != nil {
				trouble = fmt.Errorf("a new cluster needs all its peers: %w", err)
				continue
			}
		}
		id, address := splitAddress(h.Self)
		switch {
		case h.Formed:
			if trouble = n.joinThrough(ctx, peer); trouble == nil {
				return nil
			}
		case address != peer || !slices.Equal(h.Peers, n.config.Peers):
			trouble = fmt.Errorf("the peer %s calls itself %s, with the peers %v; all must have one list", peer, address, h.Peers)
		}
		cluster.Servers = append(cluster.Servers, raft.Server{ID: raft.ServerID(id), Address: h.Self})
	}
	if trouble != nil || n.config.Address != n.config.Peers[0] {
		return trouble
	}
	return settle(ctx, n.raft.BootstrapCluster(cluster))
}

// rejoin asks to be a member, which changes nothing unless the node has been removed.
//
// Raft takes entries with the same index and term to be the same, so a log from another
// cluster would corrupt this one. IDs are random and never move between clusters, so the
// node asks only those that answer with an ID which its own log lists.
func (n *Node) rejoin(ctx context.Context) error {
	var refusal, unknown error
	if leader, _ := n.raft.LeaderWithID(); leader != "" {
		if refusal = n.joinThrough(ctx, n.config.Address); refusal == nil {
			return nil
		}
	}
	for _, member := range n.members() {
		if member.Address == n.port.self {
			continue
		}
		if err := n.answersAs(ctx, member.Address); err != nil {
			unknown = fmt.Errorf("no member that its folder lists answers; if they have all been replaced, empty it: %w", err)
			continue
		}
		_, address := splitAddress(member.Address)
		if refusal = n.joinThrough(ctx, address); refusal == nil {
			return nil
		}
	}
	return cmp.Or(refusal, unknown, errUnsent)
}

func (n *Node) joinThrough(ctx context.Context, address string) (err error) {
	var r *reply
	join := request{Command: command{Op: opJoin, Items: []item{{ID: n.id, Key: n.config.Address}}}}
	if address == n.config.Address {
		r = n.handle(ctx, join)
	} else if r, err = n.port.call(ctx, address, join); err != nil {
		r = failure(err)
	}
	if r.Err != "" {
		return fmt.Errorf("joining through %s: %s", address, r.Err)
	}
	return nil
}

func (n *Node) askHello(ctx context.Context, address string) (hello, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	r, err := n.port.call(ctx, address, request{Command: command{Op: opHello}})
	if err != nil {
		return hello{}, err
	}
	return r.Hello, nil
}

func (n *Node) answersAs(ctx context.Context, member raft.ServerAddress) error {
	_, address := splitAddress(member)
	h, err := n.askHello(ctx, address)
	if err == nil && h.Self != member {
		err = fmt.Errorf("another node answers at %s", address)
	}
	return err
}
