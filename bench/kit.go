package main

import (
	"time"

	"github.com/anylock/anylock"
)

// onTheKit measures a store that has nothing to be set against.
func (s *site) onTheKit() []contest {
	wide := workload{clients: 1, each: 200, latency: near, warmUp: time.Second / 4}
	lone := workload{clients: 1, each: 1, latency: far}
	queue := workload{clients: 2, each: 100, oneName: true, warmUp: time.Second}
	return append(s.onLoopback(),
		contest{"200-names", []entry{s.entry(wide, ours("anylock", subject))}},
		contest{"200-waiters", []entry{s.entry(queue, ours("anylock", subject, anylock.Fair()))}},
		contest{"once", []entry{s.entry(lone, once("new key", newKey)), s.entry(lone, once("replay", sameKey))}},
	)
}
