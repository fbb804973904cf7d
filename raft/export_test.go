package raft

import (
	"io"

	"github.com/hashicorp/go-hclog"
)

// StartWithLog is Start for a node that writes Raft's own log to w.
func StartWithLog(w io.Writer, config Config) (*Node, error) {
	return start(config, hclog.New(&hclog.LoggerOptions{Output: w, Level: hclog.Info}))
}

// Snapshot takes one now.
func (n *Node) Snapshot() error { return n.raft.Snapshot().Error() }
