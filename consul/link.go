package consul

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
)

const (
	// An agent takes 200 connections from one address, and a blocking query keeps
	// one. Waiters beyond maxWatches poll, so renewals always have room.
	maxWatches     = 24
	maxConnections = 40
)

// A link sends requests to one of a URL's hosts, and to the next once that fails.
type link struct {
	*http.Transport
	hosts []string
	token string // in place of one from the environment
	turn  atomic.Int64
}

func newLink(t *http.Transport, hosts []string) *link { return &link{Transport: t, hosts: hosts} }

func (l *link) RoundTrip(r *http.Request) (*http.Response, error) {
	turn := l.turn.Load()
	if len(l.hosts) > 1 || l.token != "" {
		r = r.Clone(r.Context())
	}
	if len(l.hosts) > 1 {
		r.URL.Host, r.Host = l.hosts[turn%int64(len(l.hosts))], ""
	}
	if l.token != "" {
		r.Header.Set("X-Consul-Token", l.token)
	}
	resp, err := l.Transport.RoundTrip(r)
	blocking := r.URL.Query().Has("index")
	if err != nil && !errors.Is(r.Context().Err(), context.Canceled) && (!blocking || r.Context().Err() == nil) {
		l.turn.CompareAndSwap(turn, turn+1)
	}
	return resp, err
}
