package anylock

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/move"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/transport"
)

// A Client takes locks in one store. It is safe for concurrent use, and a
// program needs only one.
type Client struct {
	conn       backend.Conn
	info       backend.Info
	place      place
	ttl        time.Duration
	timeout    time.Duration
	checkPlain func(namespace, name string) error // nil unless names must be plain
	transport  *transport.Transport
	endLife    context.CancelFunc // stops a call for credentials; nil unless it came from Open

	log          *slog.Logger // nil if there is none
	observers    []func(context.Context, Event)
	logs, events notifier // for what happens on no goroutine of the user's

	draining   chan struct{} // closed when Shutdown or Close begins
	closing    chan struct{} // closed when Close begins
	closed     chan struct{} // closed when Close has finished
	drainOnce  sync.Once
	closeBegun atomic.Bool

	// Acquires pass through these on their way to mu. See lockAfter.
	arrivals, departures sync.Mutex

	// mu guards what follows, and all that can change in the client's calls and leases.
	mu         sync.Mutex
	engine     *engine.Engine
	ticker     *time.Timer // calls the engine's Tick
	tickAt     time.Time   // zero unless ticker is set
	conditions []condition
	idBytes    [16]byte
}

// Open connects to the store that url names, and checks the connection unless it is [Lazy].
// ctx bounds only that check.
func Open(ctx context.Context, url string, opts ...ClientOption) (c *Client, err error) {
	life, end := context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			end()
		}
	}()
	cfg := defaultConfig()
	cfg.endLife = end
	target, err := dsn.Parse(url, &cfg.Options)
	if err != nil {
		return nil, &Error{Op: "open", Err: invalid("%w", err)}
	}
	if err = cfg.apply(opts); err == nil {
		err = cfg.aimAt(ctx, life, &target)
	}
	if err != nil {
		return nil, &Error{Op: "open", Backend: target.URL.Scheme, Err: err}
	}
	b, err := move.Backend(target, func(string) string { return cfg.OldNamespace })
	if err == nil {
		c, err = connect(b, cfg)
	}
	if err != nil {
		return nil, &Error{Op: "open", Backend: target.URL.Scheme, Err: invalid("%w", cfg.secrets.Redact(err))}
	}
	if cfg.Lazy {
		return c, nil
	}
	if err := c.read(ctx, c.conn.Ping); err != nil {
		_ = c.Close() // nothing is held
		return nil, c.fail("open", "", err)
	}
	return c, nil
}

// New returns a Client on a backend, which a driver's New makes from a store
// client that you already have. It does not wait for the store.
func New(b backend.Backend, opts ...ClientOption) (*Client, error) {
	cfg := defaultConfig()
	err := cfg.apply(opts)
	switch {
	case err != nil:
	case b == nil:
		err = invalid("the backend is nil")
	case cfg.tls != nil:
		err = invalid("WithTLS is for Open; give TLS to the store's own client")
	case cfg.credentials != nil:
		err = invalid("WithCredentials is for Open; give credentials to the store's own client")
	}
	if err != nil {
		return nil, &Error{Op: "open", Err: err}
	}
	c, err := connect(b, cfg)
	if err != nil {
		return nil, &Error{Op: "open", Err: invalid("%w", err)}
	}
	return c, nil
}

func connect(b backend.Backend, cfg config) (*Client, error) {
	conn, err := b.Connect(cfg.Settings)
	if err != nil {
		return nil, err
	}
	c := &Client{
		conn: conn, info: conn.Info(), place: place{cfg.address, cfg.Namespace}, ttl: cfg.TTL, timeout: cfg.Timeout, checkPlain: cfg.checkPlain, log: cfg.log, observers: cfg.observers,
		endLife: cfg.endLife, draining: make(chan struct{}), closing: make(chan struct{}), closed: make(chan struct{}),
	}
	c.transport = transport.New(conn, transport.Config{
		Timeout: cfg.Timeout, Secrets: cfg.secrets, NewID: func() string { return newID(new([16]byte), "") },
		OnReply: c.onReply, OnRenewalFailure: c.onRenewalFailure, OnOutage: c.onOutage,
	})
	c.engine = engine.New(time.Now(), engine.Config{
		Info: c.info, Owner: cfg.Owner, Timeout: cfg.Timeout, Lookahead: lookahead,
		NewID: func() string { return newID(&c.idBytes, cfg.idMark) }, Backoff: pace.Backoff, Down: c.transport.Down,
	})
	return c, nil
}

// lookahead lets a parked claim's Check be answered well before its turn, even if each hold is short.
const lookahead = 8

// newID returns one that ends with mark. It takes the memory for its random bytes, which some builds
// would otherwise allocate.
func newID(id *[16]byte, mark string) string {
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[len(mark)/2:]) + mark
}

type place struct{ address, namespace string }

// Address returns the client's URL without its credentials and parameters, such as "redis://host:6379/1".
// It is empty for a client from [New].
func (c *Client) Address() string { return c.place.address }

// Namespace returns the client's namespace.
func (c *Client) Namespace() string { return c.place.namespace }

// Backend returns the name of the client's backend, such as "redis".
func (c *Client) Backend() string { return c.info.Name }

// Ping checks the connection and the credentials.
func (c *Client) Ping(ctx context.Context) error {
	return c.fail("ping", "", c.read(ctx, c.conn.Ping))
}
