package etcd

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dial"
)

// replaceHungConnections makes gRPC give up a connection on which a request has timed out in silence.
// All requests to a member share one, and gRPC's own pings cannot be less than 10 s apart.
func replaceHungConnections(u backend.URL, timeout time.Duration) []grpc.DialOption {
	security := insecure.NewCredentials()
	if u.TLS != nil {
		security = credentials.NewTLS(u.TLS)
	}
	intercept := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		var used peer.Peer
		start := time.Now()
		err := invoke(ctx, method, req, reply, cc, append([]grpc.CallOption{grpc.Peer(&used)}, opts...)...)
		if err != nil {
			dial.CloseIfHung(ctx, used.LocalAddr, start, timeout)
		}
		return err
	}
	return []grpc.DialOption{grpc.WithTransportCredentials(watcher{security, u.TLSFor}), grpc.WithChainUnaryInterceptor(intercept)}
}

// A watcher wraps each connection at its handshake. A dialer could do that too, but would turn
// off gRPC's support for proxies.
type watcher struct {
	credentials.TransportCredentials
	tlsFor func(address string) *tls.Config
}

func (w watcher) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	security := w.TransportCredentials
	if config := w.tlsFor(authority); config != nil {
		security, authority = credentials.NewTLS(config), config.ServerName // gRPC checks the name that it is given here.
	}
	return security.ClientHandshake(ctx, authority, dial.Watch(conn))
}

func (w watcher) Clone() credentials.TransportCredentials {
	return watcher{w.TransportCredentials.Clone(), w.tlsFor}
}
