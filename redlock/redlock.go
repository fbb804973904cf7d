// Package redlock keeps locks on a majority of three or more independent Redis
// servers, so that they survive the loss of the rest.
//
//	redlock://user:password@h1:6379,h2:6379,h3:6379
//
// The parameter min_uptime has the effect of [WithMinUptime].
package redlock

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/redisq"
)

const maxServers = 15

func init() {
	dsn.Register("redlock", backend.Driver{Port: 6379, Separator: ":", Params: []string{"min_uptime"}, Open: open}, redisq.Dialect(nil))
}

// An Option configures [New].
type Option func(*options)

type options struct{ minUptime time.Duration }

// WithMinUptime does not count a server until it has been up for d, so that one
// which restarts empty cannot help a second holder to a majority. All clients need
// it, and a TTL longer than d is refused.
func WithMinUptime(d time.Duration) Option {
	return func(o *options) { o.minUptime = d }
}

// New returns a backend over one client for each of 3 to 15 servers. anylock never
// closes them.
func New(clients []*redis.Client, opts ...Option) backend.Backend {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		addrs := make([]string, len(clients))
		for i, client := range clients {
			if client == nil {
				return nil, fmt.Errorf("client %d is nil", i+1)
			}
			if addrs[i] = client.Options().Addr; addrs[i] == "FailoverClient" {
				addrs[i] = fmt.Sprintf("%p", client)
			}
		}
		if err := checkServers(addrs); err != nil {
			return nil, err
		}
		return connect(clients, false, s, o), nil
	})
}

func open(u backend.URL) (backend.Backend, error) {
	minUptime, err := dsn.Duration(u.Params, "min_uptime", 0)
	access, accessErr := redisq.NewAccess(u, "min_uptime")
	if err := errors.Join(checkServers(u.Hosts), accessErr, err); err != nil {
		return nil, err
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		clients := make([]*redis.Client, len(u.Hosts))
		for i, host := range u.Hosts {
			o := access.Options(s.Timeout).Simple()
			o.Addr = host
			clients[i] = redis.NewClient(o)
		}
		return connect(clients, true, s, options{minUptime}), nil
	}), nil
}

func checkServers(addrs []string) error {
	if len(addrs) < 3 || len(addrs) > maxServers {
		return fmt.Errorf("RedLock needs 3 to %d independent servers, not %d", maxServers, len(addrs))
	}
	seen := map[string]int{}
	for i, addr := range addrs {
		addr = strings.Replace(strings.ToLower(addr), "localhost:", "127.0.0.1:", 1)
		if first, twice := seen[addr]; twice {
			return errSameServer(first, i)
		}
		seen[addr] = i
	}
	return nil
}

func errSameServer(i, j int) error {
	return fmt.Errorf("servers %d and %d are the same; RedLock needs independent ones", i+1, j+1)
}
