package raft

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/anylock/anylock/internal/transport/lane"
)

// expireEvery is how often the leader looks whether anything is due to expire.
const expireEvery = 100 * time.Millisecond

func failure(err error) *reply {
	unsent := errors.Is(err, errUnsent) || errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrLeadershipTransferInProgress)
	return &reply{Err: err.Error(), Refused: unsent}
}

// handle answers a request. A node that cannot write says so with any failure, since
// Raft itself only reports that there is no leader.
func (n *Node) handle(ctx context.Context, req request) *reply {
	r := n.dispatch(ctx, req)
	if r.Err != "" && !r.Unwritable {
		if err := n.store.failure(); err != nil {
			r.Err, r.Unwritable = fmt.Sprintf("%s; %s cannot write: %v", r.Err, n.config.Address, err), true
		}
	}
	return r
}

// dispatch serves a request if this node leads, and otherwise forwards it.
func (n *Node) dispatch(ctx context.Context, req request) *reply {
	cmd := &req.Command
	switch {
	case cmd.Op == opHello:
		return &reply{Hello: n.hello()}
	case n.raft.State() != raft.Leader:
		return n.forward(ctx, req)
	case cmd.Op == opAwait && len(cmd.Items) == 1:
		// It ends early, so that the answer arrives in time.
		deadline, _ := ctx.Deadline()
		ctx, cancel := context.WithTimeout(ctx, time.Until(deadline)*3/4)
		defer cancel()
		return &reply{Answers: []answer{{Seq: n.state.await(ctx, cmd.Items[0])}}}
	case cmd.Op == opJoin, cmd.Op == opRemove, cmd.Op == opMembers:
		return n.administer(ctx, cmd)
	case cmd.Op > opTick && cmd.Op < opExpire:
		return n.apply(ctx, *cmd)
	}
	if err := n.tick(ctx); err != nil {
		return &reply{Err: err.Error(), Refused: true}
	}
	return n.state.read(cmd)
}

func (n *Node) forward(ctx context.Context, req request) *reply {
	leader, reign := n.reign.of(n)
	if leader == "" || req.Forwarded {
		return failure(errUnsent)
	}
	// A leader that has frozen never answers, so stop once it has been replaced.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(reign, cancel)()
	req.Forwarded = true
	_, address := splitAddress(leader)
	r, err := n.port.call(ctx, address, req)
	if err != nil {
		return failure(err)
	}
	return r
}

// A reign lasts for as long as this node sees the same leader.
type reign struct {
	mu     sync.Mutex
	leader raft.ServerAddress
	ctx    context.Context
	end    context.CancelFunc
}

// of notes who leads now, and returns a context that ends when another does.
func (r *reign) of(n *Node) (raft.ServerAddress, context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if leader, _ := n.raft.LeaderWithID(); r.ctx == nil || leader != r.leader {
		if r.end != nil {
			r.end()
		}
		r.leader = leader
		r.ctx, r.end = context.WithCancel(n.port.ctx)
	}
	return r.leader, r.ctx
}

func (n *Node) apply(ctx context.Context, cmd command) *reply {
	cmd.Time = time.Now().UnixMicro()
	deadline, _ := ctx.Deadline()
	f := n.raft.Apply(cmd.encode(), max(time.Until(deadline), time.Millisecond))
	if err := settle(ctx, f); err != nil {
		return failure(err)
	}
	return f.Response().(*reply)
}

// tick commits an entry that is made after the call began. That shows that no other
// leader had been elected by then, which raft.VerifyLeader does not after a pause.
func (n *Node) tick(ctx context.Context) error {
	w := &tickWaiter{done: make(chan error, 1)}
	n.ticks.Add(w)
	defer w.Withdraw()
	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

const waitersPerTick = 1024

type tickWaiter struct {
	lane.Ticket
	done chan error
}

func (n *Node) sendTick(waiters []*tickWaiter) lane.Outcome {
	ctx, cancel := context.WithTimeout(n.port.ctx, ioTimeout)
	defer cancel()
	var err error
	if r := n.apply(ctx, command{Op: opTick}); r.Err != "" {
		err = errors.New(r.Err)
	}
	for _, w := range waiters {
		w.done <- err
	}
	return lane.OutcomeOf(err)
}

// expire removes expired claims through the log, while this node leads.
func (n *Node) expire() {
	ticker := time.NewTicker(expireEvery)
	defer ticker.Stop()
	for {
		var commands []command
		select {
		case <-n.port.ctx.Done():
			return
		case <-n.raft.LeaderCh():
			commands = []command{{Op: opTick}} // starts the claims' TTLs
		case <-ticker.C:
		}
		if leader, _ := n.reign.of(n); leader != n.port.self {
			continue
		}
		ctx, cancel := context.WithTimeout(n.port.ctx, electionTimeout)
		for _, cmd := range append(commands, n.state.overdue()...) {
			if n.apply(ctx, cmd).Err != "" {
				break // what is left is still overdue at the next look
			}
		}
		cancel()
	}
}
