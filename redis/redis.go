// Package redis keeps locks in Redis or Valkey: on one server, behind Sentinel,
// or in a cluster.
//
//	redis://user:password@host:6379/0
//	rediss://user:password@host:6379/0
//	redis+sentinel://h1,h2,h3/0?master=name
//	redis+cluster://h1,h2
//
// The parameter replicas is as [WithReplicas]. Sentinels that need credentials
// take sentinel_user and sentinel_password.
package redis

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/redisq"
)

func init() {
	params := []string{"replicas"}
	backend.Register("redis", backend.Driver{Port: 6379, Separator: ":", Params: params, Open: open})
	backend.Register("rediss", backend.Driver{Port: 6379, Separator: ":", Params: params, Open: open})
	backend.Register("redis+cluster", backend.Driver{Port: 6379, Separator: ":", Params: params, Open: open})
	backend.Register("redis+sentinel", backend.Driver{Port: 26379, Separator: ":", Open: open,
		Params: []string{"replicas", "master", "sentinel_user", "sentinel_password"}})
}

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

func open(u backend.URL) (backend.Backend, error) {
	db, err := redisq.Database(u)
	if err != nil {
		return nil, err
	}
	var o options
	if text, ok := u.Params["replicas"]; ok {
		if o.replicas, err = strconv.Atoi(text); err != nil || o.replicas < 0 {
			return nil, errors.New("replicas must be a number, such as 1")
		}
	}
	switch {
	case len(u.Hosts) == 0:
		return nil, fmt.Errorf("the URL has no host; try %s://localhost", u.Scheme)
	case u.Scheme == "redis+sentinel" && u.Params["master"] == "":
		return nil, errors.New("the URL must name the primary, as in ?master=mymaster")
	case u.Scheme == "redis+cluster" && db != 0:
		return nil, errors.New("a cluster has only database 0")
	case len(u.Hosts) > 1 && (u.Scheme == "redis" || u.Scheme == "rediss"):
		return nil, errors.New("several hosts need redis+cluster://, redis+sentinel:// or redlock://")
	case u.Scheme == "rediss" && u.TLS == nil:
		u.TLS = &tls.Config{}
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) { return connect(newClient(u, s), true, s, o) }), nil
}

func newClient(u backend.URL, s backend.Settings) redis.UniversalClient {
	o := redisq.Options(u, s.Timeout)
	switch u.Scheme {
	case "redis+cluster":
		return redis.NewClusterClient(o.Cluster())
	case "redis+sentinel":
		o.MasterName, o.SentinelUsername, o.SentinelPassword = u.Params["master"], u.Params["sentinel_user"], u.Params["sentinel_password"]
		return newFailoverClient(o.Failover(), s.Timeout)
	}
	return redis.NewClient(o.Simple())
}
