package conformance

import (
	"slices"
	"strconv"
	"sync/atomic"
	"time"
)

// speed is a short benchmark. A pair is a lock and its unlock.
var speed = testCase{name: "pairs", run: func(t *trial) {
	clients := t.openSeveral(4)
	a := clients[0]
	t.free(a, "solo")
	var pairs []time.Duration
	for end := time.Now().Add(time.Second); time.Now().Before(end); {
		start := time.Now()
		t.free(a, "solo")
		pairs = append(pairs, time.Since(start))
	}
	slices.Sort(pairs)
	t.figure("solo_median_ms", pairs[len(pairs)/2].Seconds()*1000)
	t.figure("solo_p99_ms", pairs[len(pairs)*99/100].Seconds()*1000)

	rate := func(pair func(worker int)) float64 {
		var done atomic.Int64
		start := time.Now()
		t.together(64, func(i int) {
			for ; time.Since(start) < time.Second; done.Add(1) {
				pair(i)
			}
		})
		return float64(done.Load()) / time.Since(start).Seconds()
	}
	t.figure("spread_per_s", rate(func(i int) { t.free(a, strconv.Itoa(i)) }))
	t.figure("hot_per_s", rate(func(i int) { t.unlock(clients[i%4], t.lock(clients[i%4], "hot")) }))
}}
