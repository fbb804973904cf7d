package conformance

import (
	"sync"
	"time"
)

// atOnce is the most cases that run together. On a slow server each client opens more connections,
// and a database allows only 100 or so.
const atOnce = 8

// each runs the cases in three turns. Those that sleep go together, and first, since they measure
// TTLs and need a quiet machine. Those that spend their time on a slow link go together next, and
// the others one by one.
func each(cases []testCase, run func(testCase)) {
	var sleeping, slow, busy []testCase
	for _, c := range cases {
		switch {
		case c.sleeps:
			sleeping = append(sleeping, c)
		case c.latency > 0 && !c.alone:
			slow = append(slow, c)
		default:
			busy = append(busy, c)
		}
	}
	runTogether(sleeping, run)
	runTogether(slow, run)
	for _, c := range busy {
		run(c)
	}
}

func runTogether(cases []testCase, run func(testCase)) {
	var wg sync.WaitGroup
	room := make(chan struct{}, atOnce)
	for _, long := range []bool{true, false} {
		for _, c := range cases {
			if c.long != long {
				continue
			}
			room <- struct{}{}
			wg.Go(func() {
				defer func() { <-room }()
				run(c)
			})
			time.Sleep(20 * time.Millisecond) // spreads their connections out
		}
	}
	wg.Wait()
}
