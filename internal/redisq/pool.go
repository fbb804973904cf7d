package redisq

import (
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
