package raft

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
)

// A Member is a node of a cluster.
type Member struct {
	Address string `json:"address"`
	Leader  bool   `json:"leader"`
}

// Members lists the nodes of a cluster. url is a client's, such as raft://h1:7000.
func Members(ctx context.Context, url string) ([]Member, error) {
	r, err := administer(ctx, url, command{Op: opMembers})
	if err != nil {
		return nil, err
	}
	return r.Members, nil
}

// Remove takes the node at address out of a cluster, as one that will not come back
// should be. It needs a majority of the members. url is as for [Members].
func Remove(ctx context.Context, url, address string) error {
	_, err := administer(ctx, url, command{Op: opRemove, Items: []item{{Key: address}}})
	return err
}

func administer(ctx context.Context, url string, cmd command) (*reply, error) {
	options := dsn.Options{Settings: backend.Settings{Timeout: ioTimeout}}
	target, err := dsn.Parse(url, &options)
	if err == nil && (target.URL.Scheme != "raft" || len(target.URL.Hosts) == 0) {
		err = errors.New("the URL must be like raft://host:port")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	r := newRouter(nil, target.URL.Hosts, newNetwork(target.URL.TLSFor, nil))
	defer r.sockets.Close()
	answer, err := r.send(ctx, cmd)
	if err != nil && !errors.Is(err, backend.ErrInvalid) {
		err = fmt.Errorf("%w: %w", backend.ErrUnavailable, err)
	}
	return answer, err
}

// administer runs on the leader.
func (n *Node) administer(ctx context.Context, cmd *command) *reply {
	if err := n.tick(ctx); err != nil {
		return &reply{Err: err.Error(), Refused: true}
	}
	servers := n.members()
	if cmd.Op == opMembers || len(cmd.Items) != 1 {
		r := &reply{}
		for _, s := range servers {
			_, address := splitAddress(s.Address)
			r.Members = append(r.Members, Member{address, s.Address == n.port.self})
		}
		return r
	}
	it := cmd.Items[0]
	at := slices.IndexFunc(servers, func(s raft.Server) bool {
		_, address := splitAddress(s.Address)
		return address == it.Key
	})
	var err error
	switch {
	case cmd.Op == opRemove && at < 0:
		return &reply{Err: fmt.Sprintf("%q is not a member", it.Key), Invalid: true}
	case cmd.Op == opRemove && len(servers) == 1:
		return &reply{Err: "the last member cannot be removed", Invalid: true}
	case cmd.Op == opRemove && !n.hasMajority(ctx, slices.Delete(slices.Clone(servers), at, at+1)):
		return &reply{Err: "too few of the other members answer; remove the dead ones first", Invalid: true}
	case cmd.Op == opRemove:
		err = settle(ctx, n.raft.RemoveServer(servers[at].ID, 0, ioTimeout))
	case at >= 0 && string(servers[at].ID) == it.ID:
	case len(n.config.Peers) == 1: // if it lost its folder, it would form a second cluster
		err = fmt.Errorf("%s has no peers; restart it with all of them listed", n.config.Address)
	default:
		err = n.admit(ctx, it, servers, at)
	}
	if err != nil {
		return failure(err)
	}
	return &reply{}
}

// hasMajority says whether a cluster of these members could go on.
func (n *Node) hasMajority(ctx context.Context, servers []raft.Server) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan bool, len(servers))
	for _, s := range servers {
		go func() { answers <- s.Address == n.port.self || n.answersAs(ctx, s.Address) == nil }()
	}
	alive := 0
	for range servers {
		if <-answers {
			if alive++; alive > len(servers)/2 {
				return true
			}
		}
	}
	return false
}

// admit adds a node, in place of the member at its address if at is not -1.
func (n *Node) admit(ctx context.Context, joiner item, servers []raft.Server, at int) error {
	// A voter that cannot be reached would count against the majority.
	self := addressOf(joiner.ID, joiner.Key)
	err := n.answersAs(ctx, self)
	if err == nil && at >= 0 {
		err = settle(ctx, n.raft.RemoveServer(servers[at].ID, 0, ioTimeout))
	}
	if err != nil {
		return err
	}
	return settle(ctx, n.raft.AddVoter(raft.ServerID(joiner.ID), self, 0, ioTimeout))
}
