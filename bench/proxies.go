package main

import (
	"context"

	"github.com/anylock/anylock/internal/testing/relay"
	"github.com/anylock/anylock/internal/testing/servers"
)

// proxies count the requests to a store.
type proxies []*relay.Relay

func startProxies(s *servers.Store, later *cleanups) (p proxies, addrs []string, err error) {
	for _, addr := range s.Addrs() {
		r, err := relay.Start(addr)
		if err != nil {
			return nil, nil, err
		}
		later.add(r.Close)
		p, addrs = append(p, r), append(addrs, r.Addr())
	}
	return p, addrs, nil
}

func (p proxies) requests() (n int) {
	for _, r := range p {
		n += r.Requests()
	}
	return n
}

// requestsPerPair has a round of its own, since the proxy slows everything.
func requestsPerPair(ctx context.Context, s *servers.Store, w workload, c contender, set settings) (float64, error) {
	var later cleanups
	defer later.run()
	p, addrs, err := startProxies(s, &later)
	if err != nil {
		return 0, err
	}
	var requests int
	o, err := w.round(ctx, set.length/2, c.at(ctx, s, addrs), func() func() {
		before := p.requests()
		return func() { requests = p.requests() - before }
	})
	return float64(requests) / float64(o.pairs), err
}
