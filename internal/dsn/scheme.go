package dsn

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/anylock/anylock/backend"
)

// packages names the package that registers each of anylock's own schemes.
var packages = map[string]string{
	"mem":            "memory",
	"redis":          "redis",
	"rediss":         "redis",
	"redis+sentinel": "redis",
	"redis+cluster":  "redis",
	"redlock":        "redlock",
	"etcd":           "etcd",
	"zookeeper":      "zookeeper",
	"zk":             "zookeeper",
	"mysql":          "mysql",
	"consul":         "consul",
	"postgres":       "postgres",
	"postgresql":     "postgres",
	"file":           "file",
	"raft":           "raft",
	"kubernetes":     "kubernetes",
	"mongodb":        "mongodb",
	"mongodb+srv":    "mongodb",
	"nats":           "nats",
}

// aliases rewrites the part of a scheme before any +. They are not registered, so that a program
// whose own driver has such a scheme keeps it.
var aliases = map[string]string{
	"rediss": "redis+tls", "valkey": "redis", "valkeys": "redis+tls", "unix": "redis+unix", "redis-socket": "redis+unix",
	"sentinel": "redis+sentinel", "redis-sentinel": "redis+sentinel", "rediss-sentinel": "redis+sentinel+tls",
	"redis-cluster": "redis+cluster", "rediss-cluster": "redis+cluster+tls", "redlocks": "redlock+tls",
	"mariadb": "mysql", "mysql2": "mysql", "trilogy": "mysql", "pgsql": "postgres", "postgis": "postgres",
	"etcd3": "etcd", "etcds": "etcd+tls", "consuls": "consul+tls", "memory": "mem", "k8s": "kubernetes", "mongo": "mongodb",
}

// sqlLibraries follow the + in SQLAlchemy's URLs.
var sqlLibraries = strings.Fields(`psycopg psycopg2 psycopg2cffi psycopg_async asyncpg pg8000
	pymysql mysqldb mysqlconnector mariadbconnector aiomysql asyncmy cymysql`)

// httpPorts tells apart the stores whose own tools give their addresses as HTTP URLs.
var httpPorts = map[string]string{":2379": "etcd", ":8500": "consul", ":8501": "consul"}

// findDriver also rewrites an alias, as a registered scheme with the parameters and hosts that it implies.
func findDriver(u *backend.URL) (backend.Driver, error) {
	if driver, ok := backend.Lookup(u.Scheme); ok {
		return driver, nil
	}
	written := u.Scheme
	if written == "http" || written == "https" {
		for port, store := range httpPorts {
			if len(u.Hosts) > 0 && strings.HasSuffix(u.Hosts[0], port) {
				u.Scheme = store + "+" + written
			}
		}
		if u.Scheme == written {
			return backend.Driver{}, fmt.Errorf("%s:// does not say which store it is; write etcd+%[1]s:// or consul+%[1]s://", written)
		}
	}
	parts := strings.Split(u.Scheme, "+")
	if alias, ok := aliases[parts[0]]; ok {
		parts = append(strings.Split(alias, "+"), parts[1:]...)
	}
	u.Scheme = parts[0]
	for _, part := range parts[1:] {
		switch {
		case part == "tls", part == "ssl", part == "https":
			u.Params["tls"] = "true"
		case part == "unix", part == "socket":
			if len(u.Hosts) > 0 && !slices.Equal(u.Hosts, []string{"localhost"}) || u.Path == "" {
				return backend.Driver{}, errors.New("a Unix socket needs its whole path, as in " + written + ":///run/store.sock")
			}
			u.Hosts, u.Path = []string{url.PathEscape(u.Path)}, ""
		case part != "http" && !slices.Contains(sqlLibraries, part):
			u.Scheme += "+" + part
		}
	}
	if driver, ok := backend.Lookup(u.Scheme); ok {
		return driver, nil
	}
	return backend.Driver{}, unknownScheme(written, u.Scheme)
}

func unknownScheme(written, resolved string) error {
	if pkg, ok := packages[resolved]; ok {
		return fmt.Errorf(`the driver for %s:// is not imported; add: import _ "github.com/anylock/anylock/%s"`, written, pkg)
	}
	known := append(slices.Sorted(maps.Keys(packages)), "rediss+cluster", "rediss+sentinel", "valkey", "valkeys", "mariadb", "etcds", "consuls", "redlocks")
	// An s that a hint would drop may have stood for TLS.
	known = slices.DeleteFunc(known, func(scheme string) bool {
		base, _, _ := strings.Cut(scheme, "+")
		secure := strings.HasSuffix(aliases[base], "+tls")
		return !secure && (strings.Count(written, "s") > strings.Count(scheme, "s") || mentionsTLS(written))
	})
	if hint, ok := nearest(written, known); ok {
		return fmt.Errorf("unknown scheme %s://; the nearest is %s://", written, hint)
	}
	return fmt.Errorf("unknown scheme %s://", written)
}
