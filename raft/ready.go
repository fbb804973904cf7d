package raft

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"
)

// ready succeeds if the local node counts towards a majority, so that another node can
// be stopped. That a call succeeds does not show it, since any node forwards calls.
func (r *router) ready(ctx context.Context) error {
	n := r.local
	select {
	case <-n.joined:
	case <-ctx.Done():
		if trouble := n.trouble.Load(); trouble != nil {
			return *trouble
		}
		return ctx.Err()
	}
	if err := n.checkMembership(); err != nil {
		return err
	}

	// The marker is the release of a claim that does not exist, which a leader of any
	// release can commit. A node that has applied it has applied all that came before.
	id := rand.Text()
	applied, forget := n.state.watchMarker(id)
	defer forget()
	if _, err := r.send(ctx, command{Op: opRelease, Items: []item{{ID: id}}}); err != nil {
		return err
	}
	if n.raft.State() != raft.Leader {
		// A follower hears of a commit with the next entry, or else up to 100 ms later.
		_, _ = r.send(ctx, command{Op: opTick})
	}
	select {
	case <-applied:
		return n.checkMembership()
	case <-ctx.Done():
		behind := fmt.Errorf("%s has not caught up with the leader, or has been removed", n.config.Address)
		if cause := cmp.Or(n.store.failure(), n.state.failure()); cause != nil {
			return fmt.Errorf("%w: %w", behind, cause)
		}
		return behind
	}
}

func (n *Node) checkMembership() error {
	if !slices.ContainsFunc(n.members(), func(s raft.Server) bool { return s.Address == n.port.self }) {
		return fmt.Errorf("%s has been removed from its cluster, and joins again if it is restarted", n.config.Address)
	}
	return nil
}

// watchMarker returns a channel that is closed when the release of id is applied.
func (s *state) watchMarker(id string) (applied <-chan struct{}, forget func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.markers[id] = make(chan struct{})
	return s.markers[id], func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.markers, id)
	}
}

// passMarker needs s.mu.
func (s *state) passMarker(id string) {
	if applied, ok := s.markers[id]; ok {
		close(applied)
		delete(s.markers, id)
	}
}

// failure says why entries are no longer applied, if they are not.
func (s *state) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.broken
}
