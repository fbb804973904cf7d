package conformance

import (
	"fmt"
	"strings"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/move"
)

// timeout is that of clients which are not meant to time out.
const timeout = 2 * slack

// A place is a parsed URL.
type place struct {
	dsn.Target
	// parent is what the suite's namespaces start with, so that they are inside the URL's own, where
	// the account has its rights. oldParent is the same for the store in from.
	parent, oldParent string
}

// parse parses a URL as anylock.Open would.
func parse(url string) (place, error) {
	options := dsn.DefaultOptions()
	target, err := dsn.Parse(url, &options)
	if err != nil {
		return place{}, err
	}
	prepare := func(target *dsn.Target, namespace, memory string) string {
		if target.URL.Scheme == "mem" && len(target.URL.Hosts) == 0 { // its clients would not meet
			target.URL.Hosts = []string{memory}
		}
		return layout.Prefix(namespace, target.Separator())
	}
	p := place{Target: target}
	if p.parent = prepare(&p.Target, options.Namespace, "conformance"); p.Old != nil {
		p.oldParent = prepare(p.Old, options.OldNamespace, "conformance-old")
	}
	return p, nil
}

func (p place) open() (backend.Backend, error) {
	return move.Backend(p.Target, func(namespace string) string { return p.oldParent + strings.TrimPrefix(namespace, p.parent) })
}

func (t *trial) place(url string) place {
	p, err := parse(url)
	t.ok(err)
	return p
}

func (t *trial) backend(url string) backend.Backend {
	if t.store.Backend != nil {
		return t.store.Backend
	}
	b, err := t.place(url).open()
	t.ok(err)
	return b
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
