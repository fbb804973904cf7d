package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/relay"
)

// timeout is that of clients which are not meant to time out.
const timeout = 2 * slack

func newNamespace() string { return "check-" + strings.ToLower(rand.Text()[:10]) }

// backend opens a URL as anylock.Open would, and returns its namespace too.
func (t *trial) backend(url string) (backend.Backend, string) {
	options := dsn.Options{Settings: backend.Settings{Namespace: "anylock"}}
	target, err := dsn.Parse(url, &options)
	t.ok(err)
	if target.URL.Scheme == "mem" && len(target.URL.Hosts) == 0 { // its clients would not meet
		target.URL.Hosts = []string{"conformance"}
	}
	b, err := target.Driver.Open(target.URL)
	t.ok(err)
	switch {
	case options.Namespace == "":
		return b, ""
	case strings.HasPrefix(target.URL.Scheme, "red"):
		return b, options.Namespace + ":"
	}
	return b, options.Namespace + "/"
}

// prepareNamespace puts the trial's namespace inside the URL's, where the account
// has its rights, and arranges for its removal.
func (t *trial) prepareNamespace() {
	_, parent := t.backend(t.store.URL)
	t.namespace = parent + t.namespace
	t.purgeLater(t.namespace)
}

func (t *trial) purgeLater(namespace string) {
	t.cleanup(func() {
		t.audit(namespace, func(ctx context.Context, a backend.Auditor) {
			// Purge's own connection is new, and the servers may just have come back.
			for err := a.Purge(ctx); err != nil; err = a.Purge(ctx) {
				t.expect(ctx.Err() == nil, "removing the namespace %s: %v", namespace, err)
				time.Sleep(100 * time.Millisecond)
			}
		})
	})
}

// audit does nothing if the driver is not an Auditor.
func (t *trial) audit(namespace string, do func(context.Context, backend.Auditor)) {
	ctx, cancel := context.WithTimeout(context.Background(), 6*slack)
	defer cancel()
	b, _ := t.backend(t.store.URL)
	conn, err := b.Connect(backend.Settings{Namespace: namespace, TTL: longTTL, Timeout: timeout})
	t.ok(err)
	defer func() { _ = conn.Close(ctx) }()
	if a, ok := conn.(backend.Auditor); ok {
		do(ctx, a)
	}
}

// clean checks that the store soon has nothing of the trial's.
func (t *trial) clean(c *anylock.Client) {
	t.eventually(2*slack, func() error {
		for s, err := range c.List(t.ctx, "") {
			return errors.Join(err, fmt.Errorf("%q is still listed", s.Name))
		}
		return nil
	})
	t.audit(t.namespace, func(ctx context.Context, a backend.Auditor) {
		t.eventually(4*slack, func() error {
			left, err := a.Residue(ctx)
			if len(left) > 0 {
				return fmt.Errorf("%d things are left in the store, such as %q", len(left), left[0])
			}
			return err
		})
	})
}

// A client is an anylock.Client whose link to the store a case can watch and break.
type client struct {
	*anylock.Client
	tap    *tap
	relays []*relay.Relay
	isCut  atomic.Bool
}

func (t *trial) open(opts ...anylock.ClientOption) *anylock.Client {
	return t.connect(t.store.URL, opts).Client
}

// openShort opens a client with shortTTL. ZooKeeper has a TTL only per client.
func (t *trial) openShort(opts ...anylock.ClientOption) *anylock.Client {
	return t.open(append(opts, anylock.WithDefaultTTL(shortTTL))...)
}

// openFragile opens a client through relays, if the store allows that.
func (t *trial) openFragile(opts ...anylock.ClientOption) *client {
	url, relays := t.relayed()
	c := t.connect(url, opts)
	c.relays = relays
	t.cleanup(c.heal) // so that Close need not time out
	return c
}

func (t *trial) relayed() (url string, relays []*relay.Relay) {
	var pairs []string
	for _, addr := range t.store.Addrs {
		r, err := relay.Start(addr)
		t.ok(err)
		t.cleanup(r.Close)
		relays, pairs = append(relays, r), append(pairs, addr, r.Addr())
	}
	return strings.NewReplacer(pairs...).Replace(t.store.URL), relays
}

func (t *trial) connect(url string, opts []anylock.ClientOption) *client {
	b, _ := t.backend(url)
	c := &client{tap: &tap{}}
	tapped := backend.Func(func(s backend.Settings) (_ backend.Conn, err error) {
		c.tap.Conn, err = b.Connect(s)
		return c.tap, err
	})
	var err error
	c.Client, err = anylock.New(tapped, append([]anylock.ClientOption{
		anylock.WithNamespace(t.namespace), anylock.WithDefaultTTL(longTTL), anylock.WithTimeout(timeout),
		anylock.WithLogger(t.journal.logger()),
	}, opts...)...)
	t.ok(err)
	t.cleanup(func() { _ = c.Close() })
	t.eventually(2*slack, func() error { return c.Ping(t.ctx) })
	return c
}

func (c *client) eachRelay(do func(*relay.Relay)) {
	for _, r := range c.relays {
		do(r)
	}
}

// cut makes the store silent to c.
func (c *client) cut() {
	c.isCut.Store(true)
	c.tap.cut.Store(len(c.relays) == 0)
	c.eachRelay((*relay.Relay).Silence)
}

func (c *client) heal() {
	c.isCut.Store(false)
	c.tap.cut.Store(false)
	c.eachRelay((*relay.Relay).Heal)
}

// A tap counts a client's calls to its driver, and can hold them back.
type tap struct {
	backend.Conn
	calls atomic.Int64
	cut   atomic.Bool
}

func (p *tap) pass(ctx context.Context, call func() error) error {
	for p.calls.Add(1); p.cut.Load(); time.Sleep(5 * time.Millisecond) {
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return call()
}

func (p *tap) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return p.pass(ctx, func() error { return p.Conn.Acquire(ctx, claims, report) })
}

func (p *tap) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return p.pass(ctx, func() error { return p.Conn.Check(ctx, claims, report) })
}

func (p *tap) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return p.pass(ctx, func() error { return p.Conn.Renew(ctx, claims, report) })
}

func (p *tap) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return p.pass(ctx, func() error { return p.Conn.Release(ctx, claims, report) })
}

func (p *tap) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (held bool, err error) {
	err = p.pass(ctx, func() (err error) {
		held, err = p.Conn.Remember(ctx, cl, result, keep)
		return err
	})
	return held, err
}
