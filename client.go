package anylock

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/dsn"
)

// A Client takes locks in one store. It is safe for concurrent use, and a
// program needs only one.
type Client struct {
	conn     backend.Conn
	info     backend.Info
	ttl      time.Duration
	timeout  time.Duration
	owner    string
	secrets  []string
	log      *slog.Logger
	observer func(context.Context, Event) // nil if there is none
	health   health

	acquires batch.Lane[backend.Claim, backend.Standing]
	checks   batch.Lane[backend.Claim, backend.Standing]
	releases batch.Lane[backend.Claim, bool]

	requestSlots chan struct{} // has an element for each other request in flight

	closing   chan struct{}      // closed when Close begins
	requests  context.Context    // the parent of all requests to the store
	hangUp    context.CancelFunc // ends requests, when Close is done with the store
	closeOnce sync.Once

	// mu guards what follows, and all that can change in the client's lines,
	// claims, holds and leases. Release it with unlockAndTell after anything
	// that may lose a lease.
	mu         sync.Mutex
	closed     bool
	lines      map[string]*line           // the names with a plain exclusive call or holder
	groups     map[time.Duration]*renewer // the claims in the store, by TTL
	granted    map[string]census          // the claims that this client has been granted, by name
	locals     map[*claim]struct{}        // those of them that the store knows nothing of
	outage     error                      // why the last local claim was made
	leaving    leavers                    // the claims to remove from the store
	contenders tally                      // calls that are talking to the store
	workers    tally                      // functions running under Do
	news       []func()                   // calls of the user's code, made without mu
}

// Open connects to the store that url names, and checks the connection. ctx
// bounds only that check.
func Open(ctx context.Context, url string, opts ...ClientOption) (*Client, error) {
	cfg := defaultConfig()
	target, err := dsn.Parse(url, &cfg.Options)
	if err != nil {
		return nil, &Error{Op: "open", Err: invalid("%w", err)}
	}
	cfg.secrets = target.Secrets
	if err := cfg.apply(opts); err != nil {
		return nil, &Error{Op: "open", Backend: target.URL.Scheme, Err: err}
	}
	if cfg.tls != nil {
		target.URL.TLS = cfg.tls.Clone()
	}
	b, err := target.Driver.Open(target.URL)
	var c *Client
	if err == nil {
		c, err = connect(b, cfg)
	}
	if err != nil {
		return nil, &Error{Op: "open", Backend: target.URL.Scheme, Err: invalid("%w", redact(err, cfg.secrets))}
	}
	if err := c.request(ctx, c.conn.Ping); err != nil {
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
	requests, hangUp := context.WithCancel(context.Background())
	return &Client{
		conn:     conn,
		info:     conn.Info(),
		ttl:      cfg.TTL,
		timeout:  cfg.Timeout,
		owner:    cfg.Owner,
		secrets:  cfg.secrets,
		log:      cfg.log,
		observer: cfg.observer,
		health:   health{origin: time.Now()},

		acquires: batch.Lane[backend.Claim, backend.Standing]{
			Context: requests, Timeout: cfg.Timeout, Send: conn.Acquire,
			Key: func(cl *backend.Claim) string { return cl.Name },
		},
		checks:   batch.Lane[backend.Claim, backend.Standing]{Context: requests, Timeout: cfg.Timeout, Send: conn.Check},
		releases: batch.Lane[backend.Claim, bool]{Context: requests, Timeout: cfg.Timeout, Send: conn.Release},

		requestSlots: make(chan struct{}, maxRequests),

		closing:  make(chan struct{}),
		requests: requests,
		hangUp:   hangUp,
		lines:    map[string]*line{},
		groups:   map[time.Duration]*renewer{},
		granted:  map[string]census{},
		locals:   map[*claim]struct{}{},
		leaving:  leavers{byName: map[string][]*claim{}},
	}, nil
}

// Backend returns the name of the client's backend, such as "redis".
func (c *Client) Backend() string { return c.info.Name }

// Ping checks the connection and the credentials.
func (c *Client) Ping(ctx context.Context) error {
	return c.fail("ping", "", c.request(ctx, c.conn.Ping))
}

// unlockAndTell releases mu and then delivers the news, so that a slow logger
// holds up nobody else.
func (c *Client) unlockAndTell() {
	news := c.news
	c.news = nil
	c.mu.Unlock()
	for _, tell := range news {
		tell()
	}
}
