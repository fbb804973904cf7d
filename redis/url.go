package redis

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/redisq"
)

const sentinelScheme, clusterScheme = "redis+sentinel", "redis+cluster"

// primaryInPath is the /name/database of Python's URLs for sentinels.
var primaryInPath = regexp.MustCompile(`^/([A-Za-z][\w.-]*)(/\d+)?$`)

func init() {
	driver, dialect := backend.Driver{Port: 6379, Separator: ":", Params: []string{"replicas"}, Open: open}, redisq.Dialect(adapt)
	for _, scheme := range []string{"redis", "rediss", clusterScheme} {
		dsn.Register(scheme, driver, dialect)
	}
	driver.Port, driver.Params = 26379, []string{"replicas", "master", "sentinel_user", "sentinel_password"}
	dsn.Register(sentinelScheme, driver, dialect)
}

// adapt finds the topology in URLs whose scheme does not give it.
func adapt(u *backend.URL) error {
	params := u.Params
	if u.Scheme == "rediss" {
		params["tls"] = "true"
	}
	switch fragment := redisq.CutFragment(u); {
	case fragment == "insecure" && params["tls"] == "true": // redis-rs
		dsn.SetDefault(params, "tls_verify", "none")
	case u.Scheme == sentinelScheme: // Lettuce
		dsn.SetDefault(params, "master", fragment)
		if m := primaryInPath.FindStringSubmatch(u.Path); m != nil && params["master"] == "" {
			params["master"], u.Path = m[1], m[2]
		}
	case fragment != "":
		return errors.New("the URL has a # that means nothing; in a password, write it as %23")
	}

	primary := cmp.Or(dsn.Take(params, "master_name"), dsn.Take(params, "master_set"), dsn.Take(params, "sentinelMasterId"))
	others, checksEachNode := dsn.Take(params, "addr"), dsn.Fold(dsn.Take(params, "tls_verify_node_host")) == "true"
	if others != "" {
		u.Hosts = append(u.Hosts, strings.Split(others, ",")...)
	}
	dsn.SetDefault(params, "master", primary)
	switch {
	case u.Scheme == sentinelScheme, u.Scheme == clusterScheme, len(u.Hosts) == 0:
		return nil
	case primary != "": // For go-redis the credentials before the @ are the sentinels', and the parameters have the primary's.
		dsn.SetDefault(params, "sentinel_user", u.User)
		dsn.SetDefault(params, "sentinel_password", u.Password)
		u.Scheme, u.User, u.Password = sentinelScheme, "", ""
	case others != "":
		u.Scheme = clusterScheme
	default:
		return nil
	}
	// go-redis expects the first host's name of every node.
	if host, _, err := net.SplitHostPort(u.Hosts[0]); err == nil && params["tls"] == "true" && !checksEachNode {
		dsn.SetDefault(params, "tls_server_name", host)
	}
	return nil
}

func open(u backend.URL) (backend.Backend, error) {
	if u.Scheme == "rediss" && u.TLS == nil {
		u.TLS = &tls.Config{}
	}
	driver, _ := backend.Lookup(u.Scheme)
	access, err := redisq.NewAccess(u, driver.Params...)
	if err != nil {
		return nil, err
	}
	var o options
	if text, ok := u.Params["replicas"]; ok {
		if o.replicas, err = strconv.Atoi(text); err != nil || o.replicas < 0 {
			return nil, errors.New("replicas must be a number, such as 1")
		}
	}
	single := u.Scheme != sentinelScheme && u.Scheme != clusterScheme
	switch {
	case len(u.Hosts) == 0:
		return nil, fmt.Errorf("the URL has no host; try %s://localhost", u.Scheme)
	case u.Scheme == sentinelScheme && u.Params["master"] == "":
		return nil, errors.New("the URL must name the primary, as in ?master=mymaster")
	case u.Scheme == clusterScheme && access.Database() != 0:
		return nil, errors.New("a cluster has only database 0")
	case single && len(u.Hosts) > 1:
		return nil, errors.New("several hosts need " + alike(u, "+cluster://") + ", " + alike(u, "+sentinel://") + " or RedLock")
	case !single && slices.ContainsFunc(u.Hosts, dsn.IsSocket):
		return nil, errors.New("only a single server can be reached through a Unix socket")
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		return connect(newClient(access, s.Timeout), true, s, o)
	}), nil
}

// alike returns a scheme that has TLS if u has.
func alike(u backend.URL, topology string) string {
	if u.TLS != nil {
		return "rediss" + topology
	}
	return "redis" + topology
}

func newClient(a redisq.Access, timeout time.Duration) redis.UniversalClient {
	o := a.Options(timeout)
	switch a.Scheme {
	case clusterScheme:
		o.Dialer = a.Dialer(timeout/3, true) // go-redis asks one node after another for the slots.
		cluster := o.Cluster()
		// Each primary has pools of its own, and gets only a part of each batch. go-redis's
		// buffers would take up to 256 KiB for each connection.
		const readBuffer, writeBuffer = 4 << 10, 16 << 10
		cluster.ReadBufferSize, cluster.WriteBufferSize = cmp.Or(o.ReadBufferSize, readBuffer), cmp.Or(o.WriteBufferSize, writeBuffer)
		cluster.PipelineReadBufferSize, cluster.PipelineWriteBufferSize = cluster.ReadBufferSize, cluster.WriteBufferSize
		return redis.NewClusterClient(cluster)
	case sentinelScheme:
		o.MasterName, o.SentinelUsername, o.SentinelPassword = a.Params["master"], a.Params["sentinel_user"], a.Params["sentinel_password"]
		return newFailoverClient(a, o.Failover(), timeout)
	}
	return redis.NewClient(o.Simple())
}
