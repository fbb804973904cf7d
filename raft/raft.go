// Package raft makes a lock service of the application's own processes.
//
// Each opens a URL with its own address, and becomes a node:
//
//	raft://h1:7000?peers=h1:7000,h2:7000,h3:7000&dir=/var/lib/app/locks
//
// The parameters listen and insecure are as in [Config]. A URL without dir, peers, listen or insecure
// connects as a client only:
//
//	raft://h1:7000,h2:7000,h3:7000
//
// A cluster forms when all its peers have started for the first time. After that,
// a node with an empty folder joins it, in place of any member at its address. Open
// does not wait for that; Ping succeeds once the node is a member that has caught up.
package raft

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
)

const defaultPort = 7000

func init() {
	dsn.Register("raft", backend.Driver{Port: defaultPort, Params: []string{"peers", "dir", "listen", "insecure"}, Open: open}, dsn.Dialect{
		Adapt: func(u *backend.URL) error {
			// Open must not wait for the other nodes, since a program may start them only after it returns.
			if u.Params["dir"] != "" {
				dsn.SetDefault(u.Params, "connect", "lazy")
			}
			return nil
		},
	})
}

// Config describes a node.
type Config struct {
	// Address is the host:port at which the others reach the node. It cannot change
	// while the node keeps its folder.
	Address string
	// Listen is the address to bind, if that is not Address.
	Listen string
	// Peers are the addresses of the cluster's nodes, with or without this one's.
	// All the nodes of a new cluster need the same list. With none, the node is a
	// cluster by itself, and lets no other join.
	Peers []string
	// Dir is the node's own folder, on a local disk.
	Dir string
	// TLS needs Certificates and RootCAs. Only nodes and clients with a certificate
	// from those authorities can then connect.
	TLS *tls.Config
	// Insecure lets a node without TLS listen beyond loopback. Anyone who can reach
	// it can then take or remove any lock, and join the cluster.
	Insecure bool
	// Dial, if it is set, makes the TCP connections.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

func (c *Config) check() error {
	c.Listen = cmp.Or(c.Listen, c.Address)
	c.Peers = slices.Compact(slices.Sorted(slices.Values(append(slices.Clone(c.Peers), c.Address))))
	for _, address := range c.Peers {
		host, port, err := net.SplitHostPort(address)
		if err != nil || host == "" || port == "0" || net.ParseIP(host).IsUnspecified() {
			return fmt.Errorf("%q is not a host:port at which a node can be reached; to bind all interfaces, use listen", address)
		}
	}
	switch {
	case c.Dir == "":
		return errors.New("a node needs a folder of its own, as in dir=/var/lib/app/locks")
	case c.TLS != nil && (c.TLS.RootCAs == nil || len(c.TLS.Certificates) == 0 && c.TLS.GetClientCertificate == nil):
		return errors.New("mutual TLS needs tls_ca, tls_cert and tls_key")
	}
	return nil
}

func open(u backend.URL) (backend.Backend, error) {
	switch {
	case len(u.Hosts) == 0 || u.Path != "":
		return nil, errors.New("the URL is raft://self:port?peers=…&dir=… for a node, or raft://h1:port,h2:port for a client")
	case u.User != "" || u.Password != "":
		return nil, errors.New("the URL takes no user or password; use mutual TLS")
	case len(u.Params) == 0:
		return backend.Func(func(s backend.Settings) (backend.Conn, error) {
			return connect(newRouter(nil, u.Hosts, newNetwork(u.TLSFor, nil)), s), nil
		}), nil
	case len(u.Hosts) > 1:
		return nil, errors.New("a node's URL has only its own address; the others go in peers")
	}
	config := Config{Address: u.Hosts[0], Listen: u.Params["listen"], Dir: u.Params["dir"], TLS: u.TLS}
	var err error
	if config.Insecure, err = strconv.ParseBool(cmp.Or(u.Params["insecure"], "false")); err != nil {
		return nil, errors.New("insecure must be true or false")
	}
	if peers := u.Params["peers"]; peers != "" {
		config.Peers = strings.Split(peers, ",")
		if err := dsn.WithPorts(config.Peers, defaultPort); err != nil {
			return nil, fmt.Errorf("peers: %w", err)
		}
		// Two spellings of one node would make it wait for itself.
		if !slices.Contains(config.Peers, config.Address) && slices.ContainsFunc(config.Peers, func(p string) bool { return sameLoopback(p, config.Address) }) {
			return nil, fmt.Errorf("peers must spell this node's address as the URL does, %s", config.Address)
		}
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		node, err := start(config, u.TLSFor)
		if err != nil {
			return nil, err
		}
		c := connect(node.router(), s)
		c.owned = node
		return c, nil
	}), nil
}

func sameLoopback(a, b string) bool {
	plain := strings.NewReplacer("localhost:", "127.0.0.1:")
	return plain.Replace(a) == plain.Replace(b)
}
