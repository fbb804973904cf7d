package conformance

import (
	neturl "net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testing/relay"
)

// A route is what a case asks of one client's link to the store.
type route struct {
	// relayed asks for relays, if the store has Addrs.
	relayed bool
	// latency is the least time of a round trip. Relays add it if the store has Addrs, so that the
	// driver pays for each round trip that it makes. Otherwise the tap adds it to each request.
	latency time.Duration
	// requestDelay is added to each request once, however many round trips the driver makes of it.
	requestDelay time.Duration
	// oneClaimPerName gives each claim on a name a request of its own, so that a few callers are
	// enough to overload the client.
	oneClaimPerName bool
}

// A link is a backend.Backend that reaches the store by a route. It takes one connection.
type link struct {
	store   backend.Backend
	tap     *tap
	relays  []*relay.Relay
	latency time.Duration // that the relays add
	isCut   atomic.Bool
}

func (t *trial) newLink(r route) *link {
	l := &link{tap: &tap{latency: r.requestDelay, oneClaimPerName: r.oneClaimPerName}, latency: max(r.latency, t.latency)}
	url := t.store.URL
	if r.relayed || l.latency > 0 {
		url, l.relays = t.relayed(t.store.Addrs)
	}
	if len(l.relays) == 0 {
		l.tap.latency += l.latency
	}
	l.eachRelay(l.slowDown)
	l.store = t.backend(url)
	return l
}

func (t *trial) relayed(addrs []string) (url string, relays []*relay.Relay) {
	var pairs []string
	for _, addr := range addrs {
		r, err := relay.Start(addr)
		t.ok(err)
		t.cleanup(r.Close)
		relays, pairs = append(relays, r), append(pairs, addr, r.Addr(), neturl.QueryEscape(addr), neturl.QueryEscape(r.Addr())) // as in from
	}
	return strings.NewReplacer(pairs...).Replace(t.store.URL), relays
}

func (l *link) Connect(s backend.Settings) (backend.Conn, error) {
	conn, err := l.store.Connect(s)
	if err != nil {
		return nil, err
	}
	return l.tap.wrap(conn), nil
}

func (l *link) slowDown(r *relay.Relay) { r.Delay(l.latency / 2) }

func (l *link) eachRelay(do func(*relay.Relay)) {
	for _, r := range l.relays {
		do(r)
	}
}

// cut makes the store silent.
func (l *link) cut() {
	l.isCut.Store(true)
	l.tap.cut.Store(len(l.relays) == 0)
	l.eachRelay((*relay.Relay).Silence)
}

// heal ends every fault of the link's, and keeps its latency.
func (l *link) heal() {
	l.isCut.Store(false)
	l.tap.cut.Store(false)
	l.eachRelay(func(r *relay.Relay) {
		r.Heal()
		l.slowDown(r)
	})
}
