package main

import (
	"time"

	"github.com/anylock/anylock"
)

var (
	solo      = workload{name: "solo", clients: 1, each: 1}
	spreadOut = workload{name: "spread", clients: 1, each: 64}
	hot       = workload{name: "hot", clients: 4, each: 16, oneName: true}
	busy      = workload{name: "busy", clients: 4, each: 16, oneName: true, work: time.Millisecond}
	relayRace = workload{name: "relay", clients: 8, each: 1, oneName: true, work: time.Millisecond, inBetween: 2 * time.Millisecond}
)

// onLoopback sets anylock against the store's own libraries.
func (s *site) onLoopback() (contests []contest) {
	for _, w := range []workload{solo, spreadOut, hot, busy, relayRace} {
		contenders := append([]contender{ours("anylock", subject)}, s.peers...)
		if w == hot {
			contenders = append(contenders, ours("anylock, Fair", aside, anylock.Fair()))
		}
		c := contest{name: w.name}
		for _, contender := range contenders {
			e := s.entry(w, contender)
			e.writes = s.writesPerPair(w, contender)
			c.entries = append(c.entries, e)
		}
		contests = append(contests, c)
	}
	return contests
}
