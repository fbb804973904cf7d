package main

import (
	"context"
	"time"

	"github.com/anylock/anylock/internal/testing/relay"
	"github.com/anylock/anylock/internal/testing/servers"
)

// proxies count the traffic of a store, and add a round trip to it.
type proxies []*relay.Relay

func startProxies(s *servers.Store, latency time.Duration, later *cleanups) (p proxies, addrs []string, err error) {
	for _, addr := range s.Addrs() {
		r, err := relay.Start(addr)
		if err != nil {
			return nil, nil, err
		}
		later.add(r.Close)
		r.Delay(latency / 2)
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

func (p proxies) bytesReceived() (n int) {
	for _, r := range p {
		n += r.BytesReceived()
	}
	return n
}

// writesPerPair has a round of its own, since the proxy slows everything.
func (s *site) writesPerPair(w workload, c contender) func(context.Context, time.Duration) (float64, error) {
	return func(ctx context.Context, length time.Duration) (float64, error) {
		var later cleanups
		defer later.run()
		p, addrs, err := startProxies(s.Store, 0, &later)
		if err != nil {
			return 0, err
		}
		var requests int
		o, err := w.round(ctx, length, c.at(ctx, s, addrs), func() func() {
			before := p.requests()
			return func() { requests = p.requests() - before }
		})
		return float64(requests) / float64(o.pairs), err
	}
}
