package main

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"time"
)

const tableHead = "| Store | Workload | Library | Pairs/s | Median wait | p99 | Longest | Served | Writes/pair | Ratio | Target |\n" +
	"|---|---|---|--:|--:|--:|--:|--:|--:|--:|---|"

type row struct {
	outcome
	workload                workload
	store, library          string
	requests, ratio, target float64
}

// rounded keeps three significant digits.
func rounded(x float64) string {
	x, _ = strconv.ParseFloat(fmt.Sprintf("%.3g", x), 64)
	return strconv.FormatFloat(x, 'f', -1, 64)
}

func millis(d time.Duration) string { return rounded(d.Seconds()*1000) + " ms" }

func (r row) String() string {
	var target string
	if r.target > 0 {
		starved := r.served < r.workload.clients*r.workload.each || r.workload.name == "relay" && r.longest >= 100*time.Millisecond
		if target = rounded(r.target); r.ratio < r.target || starved {
			target += ", **missed**"
		}
	}
	return fmt.Sprintf("| %s | %s | %s | %s | %s | %s | %s | %d/%d | %s | %s | %s |", r.store, r.workload.name, r.library, rounded(r.rate),
		millis(r.median), millis(r.p99), millis(r.longest), r.served, r.workload.clients*r.workload.each, rounded(r.requests), rounded(r.ratio), target)
}

// drawChart shows anylock's ratios as bars from 1, on a logarithmic scale.
func drawChart(rows []row) []byte {
	const one, decade, step = 250.0, 150.0, 17
	var bars bytes.Buffer
	y, store := 50, ""
	for _, r := range rows {
		if r.library != "anylock" {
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
			y+11, r.workload.name, min(one, end), y, math.Abs(end-one), colour, max(one, end)+5, rounded(r.ratio))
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
