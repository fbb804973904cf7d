package conformance

import (
	"cmp"
	"fmt"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/layout"
)

// timeout is that of clients which are not meant to time out.
const timeout = 2 * slack

// target parses a URL as anylock.Open would, and returns its namespace too.
func (t *trial) target(url string) (dsn.Target, string) {
	options := dsn.Options{Settings: backend.Settings{Namespace: "anylock"}}
	target, err := dsn.Parse(url, &options)
	t.ok(err)
	if target.URL.Scheme == "mem" && len(target.URL.Hosts) == 0 { // its clients would not meet
		target.URL.Hosts = []string{"conformance"}
	}
	return target, layout.Prefix(options.Namespace, cmp.Or(target.Driver.Separator, "/"))
}

func (t *trial) backend(url string) (backend.Backend, string) {
	target, namespace := t.target(url)
	b, err := target.Driver.Open(target.URL)
	t.ok(err)
	return b, namespace
}

// A client is an anylock.Client whose link to the store a case can watch and break.
type client struct {
	*anylock.Client
	*link
	name string
}

func (t *trial) open(opts ...anylock.ClientOption) *anylock.Client {
	return t.openBy(route{}, opts...).Client
}

// openShort opens a client with shortTTL. ZooKeeper has a TTL only per client.
func (t *trial) openShort(opts ...anylock.ClientOption) *anylock.Client {
	return t.open(append(opts, anylock.WithDefaultTTL(shortTTL))...)
}

// openFragile opens a client through relays, if the store allows that.
func (t *trial) openFragile(opts ...anylock.ClientOption) *client {
	c := t.openBy(route{relayed: true}, opts...)
	t.cleanup(c.heal) // so that Close need not time out
	return c
}

func (t *trial) openBy(r route, opts ...anylock.ClientOption) *client {
	c, err := t.newClient(r, opts...)
	t.ok(err)
	t.eventually(2*slack, func() error { return c.Ping(t.ctx) })
	return c
}

// newClient does not wait for the store.
func (t *trial) newClient(r route, opts ...anylock.ClientOption) (*client, error) {
	c := &client{link: t.newLink(r), name: fmt.Sprint("client ", t.opened.Add(1))}
	var err error
	c.Client, err = anylock.New(c.link, append([]anylock.ClientOption{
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
