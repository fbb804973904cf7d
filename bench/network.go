package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/anylock/anylock"
)

// The round trips between two zones, and between two regions.
const near, far = 5 * time.Millisecond, 40 * time.Millisecond

// overNetwork has the contests that go through relays. Their warm-up lets pools and windows grow.
func (s *site) overNetwork() []contest {
	wide := workload{clients: 1, each: 1000, latency: far, warmUp: time.Second}
	wideEntries := []entry{s.entry(wide, ours("anylock", subject))}
	for _, peer := range s.peers {
		if peer.role == baseline {
			wideEntries = append(wideEntries, s.entry(wide, peer))
		}
	}

	manyNames := workload{clients: 1, each: 200, latency: near, warmUp: time.Second / 4}
	oneName := manyNames
	oneName.oneName, oneName.holders = true, 200
	lone := workload{clients: 1, each: 1, latency: far}

	return []contest{
		{"wide", wideEntries},
		{"readers", []entry{
			s.entry(oneName, ours("Shared", subject, anylock.Shared())),
			s.entry(oneName, ours("Permits(1000)", subject, anylock.Permits(1000))),
			s.entry(manyNames, ours("200 names", baseline)),
		}},
		{"overload", s.overload()},
		{"once", []entry{s.entry(lone, once("new key", newKey)), s.entry(lone, once("replay", sameKey))}},
		{"once-wide", []entry{s.entry(wide, once("new key", newKey))}},
		{"do-all", []entry{s.entry(lone, doAll(100))}},
	}
}

func newKey(name string) string  { return name + rand.Text() }
func sameKey(name string) string { return name }

func once(name string, key func(name string) string) contender {
	return wholeCall(name, func(ctx context.Context, c *anylock.Client, name string) error {
		_, _, err := c.Once(ctx, key(name), time.Hour, func(context.Context) ([]byte, error) { return []byte("receipt"), nil })
		return err
	})
}

func doAll(n int) contender {
	return wholeCall(fmt.Sprint(n, " names"), func(ctx context.Context, c *anylock.Client, name string) error {
		names := make([]string, n)
		for i := range names {
			names[i] = fmt.Sprint(name, "-", i)
		}
		return anylock.DoAll(ctx, c, names, idle)
	})
}

// wholeCall measures a call that both locks and unlocks, so its wait is its whole time.
func wholeCall(name string, call func(ctx context.Context, c *anylock.Client, name string) error) contender {
	return contender{name: name, connect: func(ctx context.Context, s *site, addrs []string, later *cleanups) (client, error) {
		c, err := s.open(ctx, addrs, later)
		return func(name string) (lock, error) {
			return func(ctx context.Context) (func() error, error) {
				return func() error { return nil }, call(ctx, c, name)
			}, nil
		}, err
	}}
}
