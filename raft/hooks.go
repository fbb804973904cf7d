package raft

import (
	"github.com/hashicorp/go-hclog"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/rafthooks"
)

func init() {
	rafthooks.Snapshot = func(node backend.Backend) error { return node.(*Node).raft.Snapshot().Error() }
}

func newLogger() hclog.Logger {
	if rafthooks.Log == nil {
		return hclog.NewNullLogger()
	}
	return hclog.New(&hclog.LoggerOptions{Output: rafthooks.Log, Level: hclog.Info})
}
