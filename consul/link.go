package consul

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/internal/dial"
)

const (
	// An agent takes 200 connections from one address, and a blocking query keeps
	// one. Waiters beyond maxWatches poll, so renewals always have room.
	maxWatches     = 24
	maxConnections = 40
)

// A link is the transport of a client that the driver makes.
type link struct {
	*http.Transport
	agents dial.Rotation // empty if the address is the environment's
	token  string        // in place of one from the environment
}

// newLink makes config use a link.
func newLink(config *api.Config, hosts []string, token string) (*link, error) {
	t := config.Transport
	t.MaxIdleConnsPerHost, t.MaxConnsPerHost, t.DisableCompression = maxConnections, maxConnections, true
	// For such an address api.NewClient would put its own transport in place of the link.
	if socket, ok := strings.CutPrefix(config.Address, "unix://"); ok {
		config.Address, t.Proxy = "localhost", nil
		t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
	}
	if _, err := api.NewHttpClient(t, config.TLSConfig); err != nil { // gives t the environment's TLS
		return nil, err
	}
	l := &link{Transport: t, agents: dial.Rotation{Hosts: hosts}, token: token}
	config.HttpClient = &http.Client{Transport: l}
	return l, nil
}

func (l *link) RoundTrip(r *http.Request) (*http.Response, error) {
	several := len(l.agents.Hosts) > 1
	if several || l.token != "" {
		r = r.Clone(r.Context())
	}
	if l.token != "" {
		r.Header.Set("X-Consul-Token", l.token)
	}
	if !several {
		return l.Transport.RoundTrip(r)
	}
	host, failed := l.agents.Pick()
	r.URL.Host, r.Host = host, ""
	resp, err := l.Transport.RoundTrip(r)
	blocking := r.URL.Query().Has("index")
	if err != nil && !errors.Is(r.Context().Err(), context.Canceled) && (!blocking || r.Context().Err() == nil) {
		failed()
	}
	return resp, err
}
