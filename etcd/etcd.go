// Package etcd keeps locks in etcd.
//
//	etcd://user:password@h1:2379,h2:2379
package etcd

import (
	"errors"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/layout"
)

func init() {
	dsn.Register("etcd", backend.Driver{Port: 2379, Open: open}, dsn.Dialect{
		Sockets: true, Alphabet: new(layout.Plain),
		Synonyms: [][2]string{ // etcdctl's flags
			{"cacert", "tls_ca"}, {"cert", "tls_cert"}, {"key", "tls_key"}, {"insecure-skip-tls-verify=true", "tls_verify=none"},
		},
		Refused: map[string]string{"consistency=s": dsn.ReadsReplicas},
		Ignored: "insecure-skip-tls-verify consistency dial-timeout command-timeout keepalive-time keepalive-timeout",
	})
}

// New returns a backend over a client. anylock never closes it.
func New(client *clientv3.Client) backend.Backend {
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		if client == nil {
			return nil, errors.New("the etcd client is nil")
		}
		return connect(client, nil, s), nil
	})
}

func open(u backend.URL) (backend.Backend, error) {
	switch {
	case len(u.Hosts) == 0:
		return nil, errors.New("the URL has no host; try etcd://localhost")
	case u.Path != "":
		return nil, errors.New("the URL takes no path; use ?namespace= for a prefix")
	case u.User == "" && u.Password != "", u.User != "" && u.Password == "" && u.Credentials == nil:
		return nil, errors.New("the URL must have both a user and a password, or neither")
	}
	endpoints := slices.Clone(u.Hosts)
	for i, host := range endpoints {
		if dsn.IsSocket(host) {
			endpoints[i] = "unix://" + host
		}
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		l := &login{needed: u.User != "" || u.Credentials != nil, credentials: u.Login, timeout: s.Timeout}
		client, err := clientv3.New(clientv3.Config{
			Endpoints: endpoints, TLS: u.TLS, Logger: zap.NewNop(),
			// Without pings a frozen member would be sent its share of requests for ever.
			DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: max(s.Timeout, 3*time.Second),
			DialOptions: append(replaceHungConnections(u, s.Timeout),
				grpc.WithChainUnaryInterceptor(l.unary), grpc.WithChainStreamInterceptor(l.stream),
				grpc.WithConnectParams(grpc.ConnectParams{
					Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
					MinConnectTimeout: s.Timeout,
				}),
			),
		})
		if err != nil {
			return nil, err
		}
		return connect(client, l, s), nil
	}), nil
}
