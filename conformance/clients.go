package conformance

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/testing/relay"
)

// timeout is that of clients which are not meant to time out.
const timeout = 2 * slack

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
	return b, layout.Prefix(options.Namespace, cmp.Or(target.Driver.Separator, "/"))
}

// A client is an anylock.Client whose link to the store a case can watch and break.
type client struct {
	*anylock.Client
	name   string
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
	url, relays := t.relayed(t.store.Addrs)
	c := t.connect(url, opts)
	c.relays = relays
	t.cleanup(c.heal) // so that Close need not time out
	return c
}

func (t *trial) relayed(addrs []string) (url string, relays []*relay.Relay) {
	var pairs []string
	for _, addr := range addrs {
		r, err := relay.Start(addr)
		t.ok(err)
		t.cleanup(r.Close)
		relays, pairs = append(relays, r), append(pairs, addr, r.Addr())
	}
	return strings.NewReplacer(pairs...).Replace(t.store.URL), relays
}

func (t *trial) connect(url string, opts []anylock.ClientOption) *client {
	c, err := t.newClient(url, opts)
	t.ok(err)
	t.eventually(2*slack, func() error { return c.Ping(t.ctx) })
	return c
}

// newClient does not wait for the store.
func (t *trial) newClient(url string, opts []anylock.ClientOption) (*client, error) {
	b, _ := t.backend(url)
	c := &client{name: fmt.Sprint("client ", t.opened.Add(1)), tap: &tap{}}
	tapped := backend.Func(func(s backend.Settings) (_ backend.Conn, err error) {
		c.tap.Conn, err = b.Connect(s)
		return c.tap, err
	})
	var err error
	c.Client, err = anylock.New(tapped, append([]anylock.ClientOption{
		anylock.WithNamespace(t.namespace), anylock.WithDefaultTTL(longTTL), anylock.WithTimeout(timeout),
		anylock.WithLogger(t.journal.logger().With("by", c.name)),
	}, opts...)...)
	if err != nil {
		return nil, err
	}
	t.cleanup(func() { _ = c.Close() })
	t.mu.Lock()
	defer t.mu.Unlock()
	t.names[c.Client] = c.name
	return c, nil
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
