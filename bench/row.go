package main

import (
	"fmt"
	"strconv"
	"time"
)

const tableHead = "| Store | Workload | Entry | Pairs/s | Ratio | Median wait | p99 | Longest | Served | Also |\n" +
	"|---|---|---|--:|--:|--:|--:|--:|--:|---|"

// A row is an entry's result in a contest.
type row struct {
	entry
	outcome
	store, group, contest string
	writesPerPair, ratio  float64
}

func rounded(x float64) string { return significant(x, 3) }

func significant(x float64, digits int) string {
	x, _ = strconv.ParseFloat(fmt.Sprintf("%.*g", digits, x), 64)
	return strconv.FormatFloat(x, 'f', -1, 64)
}

func millis(d time.Duration) string { return rounded(d.Seconds()*1000) + " ms" }

// roundTrips is the median wait, in round trips of the entry's link.
func (r row) roundTrips() float64 { return float64(r.median) / float64(r.latency) }

func (r row) String() string {
	var pairs, relative, also string
	waits := " |  |  | "
	if r.bytes == 0 {
		pairs = rounded(r.rate)
	}
	if r.ratio > 0 {
		relative = rounded(r.ratio)
	}
	if r.goroutines > 0 {
		waits = fmt.Sprintf("%s | %s | %s | %d/%d", millis(r.median), millis(r.p99), millis(r.longest), r.served, r.goroutines)
	}
	switch {
	case r.writesPerPair > 0:
		also = rounded(r.writesPerPair) + " writes a pair"
	case r.bytes > 0:
		also = rounded(float64(r.bytes)/1000) + " kB read"
	case r.latency > 0 && r.goroutines == 1:
		also = fmt.Sprintf("%.1f round trips", r.roundTrips())
	}
	return fmt.Sprintf("| %s | %s | %s | %s | %s | %s | %s |", r.store, r.contest, r.name, pairs, relative, waits, also)
}
