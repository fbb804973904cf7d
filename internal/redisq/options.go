package redisq

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/anylock/anylock/backend"
)

// Options returns the settings of a client that a driver makes for a URL. It
// retries nothing, since that is done above the drivers.
func Options(u backend.URL, timeout time.Duration) *redis.UniversalOptions {
	db, _ := Database(u)
	return &redis.UniversalOptions{
		Addrs: u.Hosts, DB: db, Username: u.User, Password: u.Password, TLSConfig: u.TLS,

		Protocol:                 2,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},

		MaxRetries: -1, DialerRetries: 1,
		ContextTimeoutEnabled: true,
		DialTimeout:           timeout, ReadTimeout: timeout, WriteTimeout: timeout,
		// After this many failed dials go-redis tries only once a second, which
		// would stretch a short outage. The client bounds its requests in flight, and so
		// the connections.
		PoolSize: 1024,
	}
}

// Database returns the number in a URL's path.
func Database(u backend.URL) (int, error) {
	if u.Path == "" {
		return 0, nil
	}
	db, err := strconv.ParseUint(strings.TrimPrefix(u.Path, "/"), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("the path must be a database's number, as in %s://host/0", u.Scheme)
	}
	return int(db), nil
}
