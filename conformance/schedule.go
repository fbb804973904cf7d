package conformance

import (
	"sync"
	"time"
)

const (
	// atOnce is the most cases that run together. On a slow server each client opens more
	// connections, and a database allows only 100 or so.
	atOnce = 8
	// sleepersAtOnce keeps a suite's renewals within its share of a small machine that runs several
	// suites. A lease with shortTTL is rightly lost if they fall behind by a second.
	sleepersAtOnce = 4
	// loadsAtOnce is lower still, since one such case can keep half of a core busy.
	loadsAtOnce = 3
)

// each runs the cases in four turns. Those that sleep go together, and first, since they measure
// TTLs and need a quiet machine. Those that load the client go together next, then those that
// spend their time on a slow link, and the others one by one.
func each(cases []testCase, run func(testCase)) {
	var sleeping, loading, slow, busy []testCase
	for _, c := range cases {
		switch {
		case c.sleeps:
			sleeping = append(sleeping, c)
		case c.loads:
			loading = append(loading, c)
		case c.latency > 0 && !c.alone:
			slow = append(slow, c)
		default:
			busy = append(busy, c)
		}
	}
	runTogether(sleeping, sleepersAtOnce, run)
	runTogether(loading, loadsAtOnce, run)
	runTogether(slow, atOnce, run)
	for _, c := range busy {
		run(c)
	}
}

func runTogether(cases []testCase, most int, run func(testCase)) {
	var wg sync.WaitGroup
	room := make(chan struct{}, most)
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
