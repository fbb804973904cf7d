package raft

import (
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/anylock/anylock/internal/pace"
)

// storeRetry is how often a member whose disk is full is offered entries again.
const storeRetry = 250 * time.Millisecond

// A reconnectingTransport lets a member catch up as soon as it is back.
//
// After each failure to send entries, hashicorp/raft sleeps twice as long, up to 10 s,
// and nothing can wake it. A member that was down for a while would count towards no
// majority for that long. So a failure is reported only once the member can be reached
// again, and a whole outage counts as one.
type reconnectingTransport struct {
	*raft.NetworkTransport
	port *port
	raft atomic.Pointer[raft.Raft] // nil until raft.NewRaft has returned
}

func (t *reconnectingTransport) AppendEntries(id raft.ServerID, member raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	err := t.NetworkTransport.AppendEntries(id, member, req, resp)
	switch {
	case req.PrevLogEntry == 0 && len(req.Entries) == 0: // a heartbeat, whose own back-off is short
	case err != nil:
		t.awaitMember(member, req.Term)
	case !resp.Success && !resp.NoRetryBackoff && resp.Term <= req.Term: // it could not store the entries
		pace.Sleep(t.port.ctx, storeRetry, nil)
		resp.NoRetryBackoff = true
	}
	return err
}

// AppendEntriesPipeline turns pipelining off. When a member refuses entries, as all do after
// a change of leader, hashicorp/raft stops reading the pipeline's replies while it may still
// be sending. That sender then blocks for good, and Close would wait for it.
func (*reconnectingTransport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

func (t *reconnectingTransport) InstallSnapshot(id raft.ServerID, member raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	err := t.NetworkTransport.InstallSnapshot(id, member, req, resp, data)
	if err != nil {
		t.awaitMember(member, req.Term)
	}
	return err
}

// awaitMember returns when a member can be reached, or is no longer this node's to feed.
func (t *reconnectingTransport) awaitMember(member raft.ServerAddress, term uint64) {
	for failures := 1; t.port.ctx.Err() == nil && t.leads(member, term); failures++ {
		if conn, err := t.port.Dial(member, dialTimeout); err == nil {
			_ = conn.Close()
			return
		}
		pace.Sleep(t.port.ctx, pace.Backoff(failures), nil)
	}
}

func (t *reconnectingTransport) leads(member raft.ServerAddress, term uint64) bool {
	r := t.raft.Load()
	return r != nil && r.State() == raft.Leader && r.CurrentTerm() == term &&
		slices.ContainsFunc(r.GetConfiguration().Configuration().Servers, func(s raft.Server) bool { return s.Address == member })
}
