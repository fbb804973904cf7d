package raft

// Snapshot takes one now.
func (n *Node) Snapshot() error { return n.raft.Snapshot().Error() }
