// Package redis keeps locks in Redis or Valkey: on one server, behind Sentinel,
// or in a cluster.
//
//	redis://user:password@host:6379/0
//	rediss://user:password@host:6379/0
//	redis+sentinel://h1,h2,h3/0?master=name
//	redis+cluster://h1,h2
//	redis+unix:///run/redis.sock?db=0
//
// The parameter replicas has the effect of [WithReplicas]. Sentinels that need credentials take
// sentinel_user and sentinel_password. The URLs of go-redis work too.
package redis

import (
	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
)

// An Option configures [New].
type Option func(*options)

type options struct{ replicas int }

// WithReplicas counts a grant or a renewal only when n replicas have acknowledged
// it, so that a failover to one of them keeps the lock. It costs a round trip to
// them, and the store is unavailable while fewer answer.
func WithReplicas(n int) Option {
	return func(o *options) { o.replicas = n }
}

// New returns a backend over a *redis.Client, which may be a failover client, or
// a *redis.ClusterClient. It must not read from replicas. anylock never closes it.
func New(client redis.UniversalClient, opts ...Option) backend.Backend {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) { return connect(client, false, s, o) })
}
