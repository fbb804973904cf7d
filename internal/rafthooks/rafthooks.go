// Package rafthooks lets tests reach into package raft. They are in a folder of their own, so that
// importers do not inherit their dependencies, and from there they cannot use an export_test.go.
package rafthooks

import (
	"io"

	"github.com/anylock/anylock/backend"
)

var (
	// Log takes Raft's own log, if it is set before a node starts.
	Log io.Writer
	// Snapshot makes a *raft.Node take one now.
	Snapshot func(node backend.Backend) error
)
