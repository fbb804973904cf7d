package main

import (
	"bytes"
	_ "embed"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/anylock/anylock/conformance"
)

//go:embed page.txt
var pageFormat string

// A verdict is a case's outcome on one store. A higher one is worse.
type verdict int

const (
	passed verdict = iota
	mayForget
	twoHolders
	failed
)

func verdictOf(r conformance.Result) verdict {
	switch {
	case len(r.Failures) > 0:
		return failed
	case r.Figures["overlaps"] > 0:
		return twoHolders
	case r.Figures["may_forget"] > 0:
		return mayForget
	}
	return passed
}

// outcomes has the stores that ran a case, by their verdicts.
type outcomes [failed + 1][]string

func (all reports) byCase() map[string]*outcomes {
	cases := map[string]*outcomes{}
	for _, store := range all.stores() {
		for _, r := range all[store] {
			if cases[r.Case] == nil {
				cases[r.Case] = new(outcomes)
			}
			stores := &cases[r.Case][verdictOf(r)]
			*stores = append(*stores, store)
		}
	}
	return cases
}

func (all reports) markdown() []byte {
	var differences, partial, failures bytes.Buffer
	cases, same := all.byCase(), 0
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		o := cases[name]
		fault, isFault := strings.CutPrefix(strings.ReplaceAll(name, "_", " "), "faults/")
		if len(o[failed]) > 0 {
			fmt.Fprintf(&failures, "\n**The case %s failed on %s.**\n", name, list(o[failed]))
		}
		switch {
		case len(o[twoHolders])+len(o[mayForget]) > 0:
			fmt.Fprintf(&differences, "| %s | %s | %s | %s |\n", fault, list(o[twoHolders]), list(o[mayForget]), list(o[passed]))
		case len(o[failed]) == 0:
			if same++; isFault && len(o[passed]) < len(all) {
				fmt.Fprintf(&partial, "| %s | %s |\n", fault, all.briefly(o[passed]))
			}
		}
	}
	return fmt.Appendf(nil, pageFormat, &differences, &failures, all.figures(), same, &partial, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
}

// list uses semicolons, since a store's name may have a comma.
func list(stores []string) string { return strings.Join(stores, "; ") }

func (all reports) briefly(stores []string) string {
	if others := slices.DeleteFunc(all.stores(), func(s string) bool { return slices.Contains(stores, s) }); len(others) < len(stores) {
		return "All except " + list(others)
	}
	return list(stores)
}

func (all reports) figures() string {
	var rows strings.Builder
	for _, store := range all.stores() {
		fmt.Fprintf(&rows, "| %s |", store)
		for _, column := range [][2]string{
			{"faults/killed_holder", "takeover_ms"}, {"faults/leader_killed", "recovery_ms"},
			{"speed/pairs", "solo_median_ms"}, {"speed/pairs", "spread_per_s"}, {"speed/pairs", "hot_per_s"},
		} {
			text := ""
			if i := slices.IndexFunc(all[store], func(r conformance.Result) bool { return r.Case == column[0] && len(r.Failures) == 0 }); i >= 0 {
				rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.2g", all[store][i].Figures[column[1]]), 64)
				text = strconv.FormatFloat(rounded, 'f', -1, 64)
			}
			fmt.Fprintf(&rows, " %s |", text)
		}
		rows.WriteByte('\n')
	}
	return rows.String()
}
