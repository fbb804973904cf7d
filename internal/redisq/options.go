package redisq

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dial"
	"github.com/anylock/anylock/internal/dsn"
)

// An Access is a URL, with what go-redis has made of its parameters.
type Access struct {
	backend.URL
	parsed *redis.Options
}

// NewAccess gives go-redis the database and all the parameters apart from the driver's own.
func NewAccess(u backend.URL, own ...string) (Access, error) {
	if _, err := strconv.ParseUint(strings.TrimPrefix(u.Path, "/"), 10, 31); err != nil && u.Path != "" {
		// The error of go-redis would quote the path, which may be the rest of a password.
		return Access{}, fmt.Errorf("the path must be a database's number, as in %s://host/0", u.Scheme)
	}
	parsed, err := redis.ParseURL("redis://" + u.Path + "?" + dsn.Query(u.Params, own...))
	if err != nil {
		return Access{}, errors.New(strings.Replace(err.Error(), "redis: unexpected option:", "unknown parameter", 1))
	}
	return Access{u, parsed}, nil
}

// Database returns the database's number.
func (a Access) Database() int { return a.parsed.DB }

// Options returns the settings of a client that a driver makes. Whatever the URL says, it retries
// nothing, since that is done above the drivers, and has the client's timeout and a large pool.
func (a Access) Options(timeout time.Duration) *redis.UniversalOptions {
	p := a.parsed
	o := &redis.UniversalOptions{
		Addrs: a.Hosts, DB: p.DB, CredentialsProviderContext: a.Login, TLSConfig: a.TLS, ClientName: p.ClientName,
		ConnMaxIdleTime: p.ConnMaxIdleTime, ConnMaxLifetime: p.ConnMaxLifetime,
		ReadBufferSize: p.ReadBufferSize, WriteBufferSize: p.WriteBufferSize,

		Protocol:                 2,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},

		MaxRetries: -1, DialerRetries: 1,
		ContextTimeoutEnabled: true,
		DialTimeout:           min(cmp.Or(max(p.DialTimeout, 0), timeout), timeout),
		ReadTimeout:           timeout, WriteTimeout: timeout,
		// After this many failed dials go-redis tries only once a second, which
		// would stretch a short outage. The client bounds its requests in flight, and so
		// the connections.
		PoolSize: 1024,
	}
	o.Dialer = a.Dialer(o.DialTimeout, false)
	return o
}

// Dialer returns one that takes at most limit, with its TLS handshake. An impatient one also gives
// a server only that long for its first byte.
func (a Access) Dialer(limit time.Duration, impatient bool) dial.Func {
	connect := redis.NewDialer(&redis.Options{DialTimeout: limit})
	if impatient {
		connect = dial.Impatient(connect, limit, nil)
	}
	if a.TLS != nil {
		connect = dial.WithTLS(connect, a.TLSFor, limit)
	}
	return connect
}
