// Package zookeeper keeps locks in ZooKeeper.
//
//	zookeeper://user:password@h1:2181,h2:2181
//	zk://h1:2181/chroot
//
// Credentials are for digest authentication. A path is put before the namespace.
// A TTL belongs to a session, so all of a client's locks have the client's TTL, as
// the server limits it.
package zookeeper

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"path"
	"slices"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dial"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/secret"
)

func init() {
	driver := backend.Driver{Port: 2181, Open: func(u backend.URL) (backend.Backend, error) { return newBackend(u, nil), nil }}
	dialect := dsn.Dialect{
		Alphabet: new(layout.Plain),
		Refused:  map[string]string{"canBeReadOnly=true": dsn.ReadsReplicas},
		Ignored:  "canBeReadOnly",
		Adapt: func(u *backend.URL) error {
			if others := dsn.Take(u.Params, "backup"); others != "" { // Dubbo's way to list hosts
				u.Hosts = append(u.Hosts, strings.Split(others, ",")...)
			}
			return nil
		},
	}
	dsn.Register("zookeeper", driver, dialect)
	dsn.Register("zk", driver, dialect)
}

// Config says how to reach an ensemble.
type Config struct {
	// Servers are host:port pairs.
	Servers []string
	// Chroot, if it is set, is the path under which the namespace lies.
	Chroot string
	// User and Password are for digest authentication.
	User, Password string
	// TLS, if it is set, is for the servers' secure port.
	TLS *tls.Config
	// Dial, if it is set, makes the TCP connections.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// New returns a backend that makes its own connections, since a *zk.Conn does not
// tell the session timeout that the server applies.
func New(config Config) backend.Backend {
	u := backend.URL{Hosts: slices.Clone(config.Servers), Path: config.Chroot, User: config.User, Password: config.Password, TLS: config.TLS}
	return newBackend(u, config.Dial)
}

// An ensemble is the way to the servers, which all of a client's sessions share.
type ensemble struct {
	backend.URL
	dial   dial.Func
	logins secret.Cache
}

func newBackend(u backend.URL, dialer dial.Func) backend.Backend {
	if dialer == nil {
		dialer = new(net.Dialer).DialContext
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		if len(u.Hosts) == 0 {
			return nil, errors.New("there is no host; try zookeeper://localhost")
		}
		root := path.Join("/", u.Path, s.Namespace)
		if root == "/" {
			root = ""
		}
		return connect(newSession(&ensemble{u, dialer, secret.Cache{Source: u.Login, Timeout: s.Timeout}}, s, root)), nil
	})
}
