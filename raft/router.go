package raft

import (
	"context"
	"errors"
	"fmt"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dial"
	"github.com/anylock/anylock/internal/pace"
)

// A router finds a node that can serve a request.
type router struct {
	*network
	local *Node // nil for a client only
	nodes dial.Rotation
}

func newRouter(local *Node, hosts []string, w *network) *router {
	return &router{network: w, local: local, nodes: dial.Rotation{Hosts: hosts}}
}

// send waits out an election, for as long as it is sure that nothing has been done.
func (r *router) send(ctx context.Context, cmd command) (*reply, error) {
	for failures, unwritable := 0, 0; ; failures++ {
		answer := r.try(ctx, request{Command: cmd})
		if unwritable++; !answer.Unwritable {
			unwritable = 0
		}
		switch {
		case answer.Invalid:
			return nil, fmt.Errorf("%w: %s", backend.ErrInvalid, answer.Err)
		case answer.Err == "" && cmd.Op < opJoin && len(answer.Answers) != len(cmd.Items):
			return nil, errors.New("the reply does not match the request")
		case answer.Err == "":
			return answer, nil
		case r.local == nil && failures >= len(r.nodes.Hosts) && dial.RefusedCertificate(answer.Err):
			return nil, errors.New(answer.Err)
		case unwritable > len(r.nodes.Hosts)/2: // no election can succeed without a majority that can write
			return nil, errors.New(answer.Err)
		case answer.Refused && failures >= len(r.nodes.Hosts):
			pace.Sleep(ctx, pace.Backoff(min(failures, 5)), nil)
		}
		if answer.Refused && ctx.Err() == nil {
			continue
		}
		if r.local != nil {
			if trouble := r.local.trouble.Load(); trouble != nil {
				return nil, fmt.Errorf("%s; %w", answer.Err, *trouble)
			}
		}
		return nil, errors.New(answer.Err)
	}
}

func (r *router) try(ctx context.Context, req request) *reply {
	if n := r.local; n != nil {
		// A node that has been removed hears of no leader, but can still be a client.
		if answer := n.handle(ctx, req); !answer.Refused || len(r.nodes.Hosts) == 0 {
			return answer
		}
	}
	host, failed := r.nodes.Pick()
	answer, err := r.call(ctx, host, req)
	if err != nil {
		answer = failure(err)
	}
	if answer.Err != "" && !errors.Is(ctx.Err(), context.Canceled) {
		failed()
	}
	return answer
}
