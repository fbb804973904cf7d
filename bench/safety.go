package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/anylock/anylock/internal/testing/servers"
)

// costOf measures solo and spread with a URL parameter and without.
func costOf(param string, kind servers.Kind, options servers.Options) func(context.Context, *servers.Store, *cleanups) (string, error) {
	return func(ctx context.Context, _ *servers.Store, later *cleanups) (string, error) {
		s, err := servers.Start(ctx, kind, options)
		if err != nil {
			return "", err
		}
		later.add(s.Close)
		plain := strings.Replace(s.URL()+"?ttl=2", "?ttl", "&ttl", strings.Count(s.URL(), "?"))
		var figures []string
		for _, w := range []workload{solo, spreadOut} {
			with := func(url string) func(*cleanups) (client, error) {
				return func(later *cleanups) (client, error) {
					c, err := open(ctx, url, later)
					return locksOf(c), err
				}
			}
			rates, err := interleave(ctx, w, with(plain), with(plain+"&"+param))
			if err != nil {
				return "", err
			}
			figures = append(figures, fmt.Sprintf("%s %s pairs/s, against %s without", w.name, rounded(rates[1]), rounded(rates[0])))
		}
		return "`" + param + "`: " + strings.Join(figures, "; "), nil
	}
}

// interleave returns the median rate of five rounds for each way to connect.
func interleave(ctx context.Context, w workload, connects ...func(*cleanups) (client, error)) (rates []float64, err error) {
	outcomes := make([][]outcome, len(connects))
	for range 5 {
		for i, connect := range connects {
			o, err := w.round(ctx, time.Second, connect, nothing)
			if err != nil {
				return nil, err
			}
			outcomes[i] = append(outcomes[i], o)
		}
	}
	for _, o := range outcomes {
		rates = append(rates, typical(o).rate)
	}
	return rates, nil
}
