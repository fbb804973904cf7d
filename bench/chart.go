package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// charted are the contests in the chart. It leaves out hot, which no application would see.
var charted = []string{"solo", "spread", "busy", "relay", "wide"}

// drawChart shows anylock's ratios as bars from 1, on a logarithmic scale.
func drawChart(rows []row) string {
	const one, decade, step = 370.0, 300.0, 17
	var bars strings.Builder
	y, store := 50, ""
	for _, r := range rows {
		if r.name != "anylock" || r.ratio == 0 || !slices.Contains(charted, r.contest) {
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
			y+11, r.contest, min(one, end), y, math.Abs(end-one), colour, max(one, end)+5, ratio(r))
		y += step
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 %d" font-family="sans-serif" font-size="12">`+"\n", y+12)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/><text x="12" y="22" font-size="15" font-weight="bold">anylock's rate over that of the store's best lock library</text>` + "\n")
	for _, tick := range []float64{0.3, 1, 3, 10} {
		fmt.Fprintf(&svg, `<path d="M%.0f 52V%d" stroke="#ccc"/><text x="%.0[1]f" y="46" text-anchor="middle" fill="#555">%[3]v×</text>`+"\n", one+decade*math.Log10(tick), y, tick)
	}
	return svg.String() + bars.String() + "</svg>\n"
}
