// Package etcd keeps locks in etcd.
//
//	etcd://user:password@h1:2379,h2:2379
package etcd

import (
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/anylock/anylock/backend"
)

func init() {
	backend.Register("etcd", backend.Driver{Port: 2379, Open: open})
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
	case (u.User == "") != (u.Password == ""):
		return nil, errors.New("the URL must have both a user and a password, or neither")
	}
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		l := &login{user: u.User, password: u.Password, timeout: s.Timeout}
		client, err := clientv3.New(clientv3.Config{
			Endpoints: u.Hosts, TLS: u.TLS, Logger: zap.NewNop(),
			// Without pings a frozen member would be sent its share of requests for ever.
			DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: max(s.Timeout, 3*time.Second),
			DialOptions: append(replaceHungConnections(u.TLS, s.Timeout),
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
