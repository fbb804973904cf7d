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

	"github.com/anylock/anylock/internal/dial"
)

// replaceHungConnections makes gRPC give up a connection on which a request has timed out in silence.
// All requests to a member share one, and gRPC's own pings cannot be less than 10 s apart.
func replaceHungConnections(config *tls.Config, timeout time.Duration) []grpc.DialOption {
	security := insecure.NewCredentials()
	if config != nil {
		security = credentials.NewTLS(config)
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
	return []grpc.DialOption{grpc.WithTransportCredentials(watcher{security}), grpc.WithChainUnaryInterceptor(intercept)}
}

// A watcher wraps each connection at its handshake. A dialer could do that too, but would turn
// off gRPC's support for proxies.
type watcher struct {
	credentials.TransportCredentials
}

func (w watcher) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return w.TransportCredentials.ClientHandshake(ctx, authority, dial.Watch(conn))
}

func (w watcher) Clone() credentials.TransportCredentials {
	return watcher{w.TransportCredentials.Clone()}
}
