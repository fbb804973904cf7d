package redisq

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/redis/go-redis/v9"
)

// staleConnection says whether an error is one that a connection gives after it has lain
// in the pool: the server has closed it, which go-redis cannot see through TLS, or has been
// demoted. go-redis discards such a connection, so another attempt gets a different one.
func staleConnection(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial" && !op.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || redis.IsReadOnlyError(err)
}

// idleConnections is how many stale connections a request could meet in a row.
func (s Server) idleConnections() int {
	stats := s.Client.PoolStats()
	if stats.PipelineStats != nil {
		return int(stats.IdleConns + stats.PipelineStats.IdleConns)
	}
	return int(stats.IdleConns)
}

// A Gate bounds the calls to one server that are not [Call.Batched]. Each takes a
// connection, so a burst of them could otherwise use up the server's.
type Gate chan struct{}

// NewGate returns a Gate with room for 32 calls.
func NewGate() Gate { return make(Gate, 32) }

// Run is Server.Run, once there is room.
func (g Gate) Run(ctx context.Context, s Server, calls []*Call, replicas int) []Result {
	if !calls[0].Batched() {
		select {
		case g <- struct{}{}:
			defer func() { <-g }()
		case <-ctx.Done():
			return Failed(len(calls), ctx.Err())
		}
	}
	return s.Run(ctx, calls, replicas)
}
