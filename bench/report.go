package main

import (
	"bytes"
	"fmt"
	"math"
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

// rounded keeps three significant digits.
func rounded(x float64) string {
	x, _ = strconv.ParseFloat(fmt.Sprintf("%.3g", x), 64)
	return strconv.FormatFloat(x, 'f', -1, 64)
}

func millis(d time.Duration) string { return rounded(d.Seconds()*1000) + " ms" }

// roundTrips is the median wait, in round trips of the entry's link.
func (r row) roundTrips() float64 { return float64(r.median) / float64(r.latency) }

func (r row) String() string {
	var rate, ratio, also string
	waits := " |  |  | "
	if r.bytes == 0 {
		rate = rounded(r.rate)
	}
	if r.ratio > 0 {
		ratio = rounded(r.ratio)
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
	return fmt.Sprintf("| %s | %s | %s | %s | %s | %s | %s |", r.store, r.contest, r.name, rate, ratio, waits, also)
}

func writeReport(string, []row) error { return nil }

// drawChart shows anylock's ratios as bars from 1, on a logarithmic scale.
func drawChart(rows []row) []byte {
	const one, decade, step = 250.0, 150.0, 17
	var bars bytes.Buffer
	y, store := 50, ""
	for _, r := range rows {
		if r.name != "anylock" {
			continue
		}
		if r.store != store {
			store, y = r.store, y+10
			fmt.Fprintf(&bars, `<text x="12" y="%d" font-weight="bold">%s</text>`, y+11, store)
		}
		end, colour := one+decade*math.Log10(r.ratio), "#2059c8"
		if r.ratio < 1 {
			colour = "#b9251c"
		}
		fmt.Fprintf(&bars, `<text x="105" y="%d">%s</text><rect x="%.1f" y="%d" width="%.1f" height="13" fill="%s"/><text x="%.1f" y="%[1]d">%[8]s×</text>`+"\n",
			y+11, r.contest, min(one, end), y, math.Abs(end-one), colour, max(one, end)+5, rounded(r.ratio))
		y += step
	}
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 %d" font-family="sans-serif" font-size="12">`+"\n", y+12)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/><text x="12" y="22" font-size="15" font-weight="bold">anylock's rate over that of the store's best lock library</text>` + "\n")
	for i, label := range []string{"1×", "10×", "100×", "1000×"} {
		fmt.Fprintf(&svg, `<path d="M%.0f 52V%d" stroke="#ccc"/><text x="%.0[1]f" y="46" text-anchor="middle" fill="#555">%[3]s</text>`+"\n", one+decade*float64(i), y, label)
	}
	return append(append(svg.Bytes(), bars.Bytes()...), "</svg>\n"...)
}
