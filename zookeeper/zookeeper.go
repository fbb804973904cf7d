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

	"github.com/anylock/anylock/backend"
)

func init() {
	for _, scheme := range []string{"zookeeper", "zk"} {
		backend.Register(scheme, backend.Driver{Port: 2181, Open: func(u backend.URL) (backend.Backend, error) {
			return New(Config{Servers: u.Hosts, Chroot: u.Path, User: u.User, Password: u.Password, TLS: u.TLS}), nil
		}})
	}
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
	config.Servers = slices.Clone(config.Servers)
	if config.Dial == nil {
		config.Dial = new(net.Dialer).DialContext
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		if len(config.Servers) == 0 {
			return nil, errors.New("there is no host; try zookeeper://localhost")
		}
		root := path.Join("/", config.Chroot, s.Namespace)
		if root == "/" {
			root = ""
		}
		return connect(newSession(config, s, root)), nil
	})
}
