package etcd

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/anylock/anylock/internal/secret"
)

// A login adds a token to requests. etcd's client could do that, but it has the server check
// the password anew for each watch and each keep-alive, and on etcd 3.4 it never
// recovers from a token that has expired.
type login struct {
	needed      bool
	credentials secret.Source
	timeout     time.Duration
	token       atomic.Pointer[string] // nil until the first login
	logins      atomic.Int64
	flight      singleflight.Group
}

func matches(err error, kinds ...error) bool {
	for _, kind := range kinds {
		if errors.Is(err, kind) || err != nil && errors.Is(rpctypes.Error(err), kind) {
			return true
		}
	}
	return false
}

func isStale(err error) bool {
	return matches(err, rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision, rpctypes.ErrUserEmpty)
}

// sign logs in first if the token is still the stale one.
func (l *login) sign(ctx context.Context, cc *grpc.ClientConn, stale *string) (context.Context, *string, error) {
	if l.token.Load() == stale {
		select {
		case r := <-l.flight.DoChan("", func() (any, error) { return nil, l.renew(cc) }):
			if r.Err != nil {
				return nil, nil, r.Err
			}
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
	token := l.token.Load()
	if *token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, *token)
	}
	return ctx, token, nil
}

func (l *login) renew(cc *grpc.ClientConn) error {
	ctx, cancel := context.WithTimeout(context.Background(), l.timeout)
	defer cancel()
	user, password, err := l.credentials(ctx)
	if err != nil {
		return err
	}
	resp, err := pb.NewAuthClient(cc).Authenticate(ctx, &pb.AuthenticateRequest{Name: user, Password: password})
	if err != nil && !matches(err, rpctypes.ErrAuthNotEnabled) {
		return err
	}
	l.token.Store(new(resp.GetToken()))
	l.logins.Add(1)
	return nil
}

func (l *login) unary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if !l.needed || method == "/etcdserverpb.Auth/Authenticate" {
		return invoke(ctx, method, req, reply, cc, opts...)
	}
	var stale *string
	for tries := 1; ; tries++ {
		signed, token, err := l.sign(ctx, cc, stale)
		if err != nil {
			return err
		}
		if stale, err = token, invoke(signed, method, req, reply, cc, opts...); !isStale(err) || tries == 2 {
			return err
		}
	}
}

func (l *login) stream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (_ grpc.ClientStream, err error) {
	if l.needed {
		if ctx, _, err = l.sign(ctx, cc, nil); err != nil {
			return nil, err
		}
	}
	return open(ctx, desc, cc, method, opts...)
}

// forWatch keeps a watch off streams that were opened with an earlier token. Watches
// share a stream only if their metadata is the same. l may be nil.
func (l *login) forWatch(ctx context.Context) context.Context {
	if l == nil {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "anylock-login", strconv.FormatInt(l.logins.Load(), 10))
}
