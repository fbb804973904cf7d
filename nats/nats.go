// Package nats keeps locks in a key-value bucket of NATS JetStream, and registers the URL scheme nats.
//
//	nats://user:password@h1:4222,h2:4222,h3:4222/bucket
//
// docs/backends/nats.md has the permissions that it needs, and its limits.
package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/cas"
)

func init() {
	backend.Register("nats", backend.Driver{Port: nats.DefaultPort, Params: []string{"creds"}, Open: openURL, CheckPlain: func(_, _ string) error { return nil }})
}

// New returns a backend on a bucket, which it makes if that is missing. It never closes conn.
func New(conn *nats.Conn, bucket string) backend.Backend {
	return newBackend(func(ctx context.Context, prefix string) (cas.Store, error) {
		s := newStore(bucket, prefix)
		s.conn = conn
		return s, s.prepare(ctx)
	})
}

func newBackend(open func(context.Context, string) (cas.Store, error)) backend.Backend {
	return cas.New(cas.Config{Name: "nats", Open: open, Skew: time.Second, Requests: 64})
}

func openURL(u backend.URL) (backend.Backend, error) {
	if file, o := u.Params["creds"], new(nats.Options); file != "" {
		err := nats.UserCredentials(file)(o)
		if err == nil {
			_, err = o.SignatureCB(nil)
		}
		if err != nil {
			return nil, fmt.Errorf("creds: %w", err)
		}
	}
	return newBackend(func(ctx context.Context, prefix string) (cas.Store, error) {
		s := newStore(cmp.Or(strings.TrimPrefix(u.Path, "/"), "anylock"), prefix)
		if err := s.connect(ctx, u); err != nil {
			return nil, err
		} else if err := s.prepare(ctx); err != nil {
			return nil, errors.Join(err, s.Close(ctx))
		}
		return s, nil
	}), nil
}

func (s *store) connect(ctx context.Context, u backend.URL) error {
	user, password, err := u.Login(ctx)
	if err != nil {
		return err
	}
	deadline, _ := ctx.Deadline()
	options := []nats.Option{
		nats.Name("anylock"), nats.IgnoreDiscoveredServers(), nats.NoCallbacksAfterClientClose(),
		nats.Timeout(time.Until(deadline) / time.Duration(max(len(u.Hosts), 1))), // One server may be silent.
		nats.ReconnectWait(100 * time.Millisecond), nats.ReconnectBufSize(-1),
		// A request would otherwise wait for an answer that cannot come.
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { s.interrupt(cmp.Or(err, nats.ErrDisconnected)) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { s.interrupt(err) }),
	}
	if user != "" && password != "" {
		options = append(options, nats.UserInfo(user, password))
	} else if token := cmp.Or(password, user); token != "" {
		options = append(options, nats.Token(token))
	}
	if file := u.Params["creds"]; file != "" {
		options = append(options, nats.UserCredentials(file))
	}
	if u.TLS != nil {
		options = append(options, nats.Secure(u.TLSFor("")))
	}
	s.conn, err = nats.Connect(strings.Join(u.Hosts, ","), options...)
	if s.owned = true; errors.Is(err, nats.ErrNoServers) { // The client hides that one cause.
		return fmt.Errorf("%w: connection refused", err)
	}
	return classify(err)
}

var bucketSyntax = regexp.MustCompile(`^[A-Za-z0-9_-]{1,200}$`)

// prepare makes the bucket if need be, and refuses one that would forget locks.
func (s *store) prepare(ctx context.Context) error {
	var major, minor int
	if _, err := fmt.Sscanf(s.conn.ConnectedServerVersion(), "%d.%d", &major, &minor); err == nil && major == 2 && minor < 11 {
		return fmt.Errorf("%w: the server is NATS %d.%d, and 2.11 or later is needed", backend.ErrInvalid, major, minor)
	} else if !bucketSyntax.MatchString(s.bucket) {
		return fmt.Errorf("%w: a bucket's name has 1 to 200 letters, digits, _ and -", backend.ErrInvalid)
	}
	s.clustered = s.conn.ConnectedClusterName() != ""
	info, err := s.info(ctx, "")
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		config := jetstream.KeyValueConfig{Bucket: s.bucket, Replicas: 1}
		if s.clustered {
			config.Replicas = 3
		}
		err = s.await(ctx, func(ctx context.Context) error {
			js, err := jetstream.New(s.conn)
			if err == nil {
				_, err = js.CreateKeyValue(ctx, config)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("making the bucket %s: %w", s.bucket, err)
		}
		info, err = s.info(ctx, "")
	}
	if err != nil {
		return err
	}
	c := &info.Config
	if c.MaxAge > 0 || c.Storage == jetstream.MemoryStorage || c.Mirror != nil || len(c.Sources) > 0 || c.Discard == jetstream.DiscardOld && (c.MaxBytes > 0 || c.MaxMsgs > 0) {
		return fmt.Errorf("%w: the bucket %s could forget a lock, since it has a TTL, is in memory, discards old keys or copies another; give anylock one of its own", backend.ErrInvalid, s.bucket)
	}
	s.clustered = s.clustered || c.Replicas > 1
	return nil
}

func classify(err error) error {
	for _, refusal := range []error{nats.ErrAuthorization, nats.ErrAuthExpired, nats.ErrAuthRevoked, nats.ErrPermissionViolation} {
		if errors.Is(err, refusal) {
			return fmt.Errorf("%w: %w", backend.ErrDenied, err)
		}
	}
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf("%w: JetStream is not enabled, or has no leader", err)
	}
	return err
}
