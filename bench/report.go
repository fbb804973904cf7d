package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A column of a summary shows one entry's result for each store.
type column struct {
	title, contest, entry string
	show                  func(row) string
}

func ratio(r row) string { return significant(r.ratio, 2) }
func rate(r row) string  { return significant(r.rate, 2) }
func trips(r row) string { return fmt.Sprintf("%.0f", r.roundTrips()) }

func ofAnylock(contest string) column { return column{contest, contest, "anylock", ratio} }
func rateOf(contest string) column    { return column{contest, contest, "anylock", rate} }

// summaries are the tables of performance.md, by their groups, whose names mark their places.
var summaries = map[string][]column{
	"loopback": {ofAnylock("solo"), ofAnylock("spread"), ofAnylock("hot"), ofAnylock("busy"), ofAnylock("relay")},
	"network": {
		ofAnylock("wide"), {"wide, pairs/s", "wide", "anylock", rate},
		{"readers", "readers", "Shared", ratio}, {"permits", "readers", "Permits(1000)", ratio},
		{"overload", "overload", "twice the capacity", ratio},
		{"once, round trips", "once", "new key", trips}, {"replay, round trips", "once", "replay", trips},
		{"do-all, round trips", "do-all", "100 names", trips},
	},
	"growth": {
		{"fair-waiters", "fair-waiters", "1000 waiters", ratio}, {"permit-waiters", "permit-waiters", "1000 waiters", ratio},
		{"reader-bytes", "reader-bytes", "1000 readers", ratio}, {"namespace", "namespace", "one namespace", ratio},
	},
	"kit": {
		rateOf("solo"), rateOf("spread"), rateOf("busy"), rateOf("relay"), rateOf("200-names"), rateOf("200-waiters"),
		{"once, round trips", "once", "new key", trips}, {"replay, round trips", "once", "replay", trips},
	},
}

func summary(columns []column, rows []row) string {
	table := "| Store |"
	for _, c := range columns {
		table += " " + c.title + " |"
	}
	table += "\n|---|" + strings.Repeat("--:|", len(columns)) + "\n"
	for _, st := range stores {
		cells := make([]string, len(columns))
		for i, c := range columns {
			if at := slices.IndexFunc(rows, func(r row) bool { return r.store == st.name && r.contest == c.contest && r.name == c.entry }); at >= 0 {
				cells[i] = c.show(rows[at])
			}
		}
		if strings.Join(cells, "") != "" {
			table += "| " + st.name + " | " + strings.Join(cells, " | ") + " |\n"
		}
	}
	return table
}

func rowsOf(group string, rows []row) []row {
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.group != group })
}

// withSummaries replaces the table that follows each mark in a page.
func withSummaries(page string, rows []row) (string, error) {
	for name, columns := range summaries {
		mark := "<!-- make bench: " + name + " -->\n"
		before, rest, marked := strings.Cut(page, mark)
		_, after, ends := strings.Cut(rest, "\n\n")
		if !marked || !ends {
			return "", fmt.Errorf("performance.md has no table after %q", mark)
		}
		page = before + mark + summary(columns, rowsOf(name, rows)) + "\n" + after
	}
	return page, nil
}

func generated(title, command, legend string) string {
	return "# " + title + "\n\n`" + command + "` writes this file. [Performance](performance.md) has the method and the machine.\n\n" + legend
}

const rowsLegend = `An *entry* is a library, or one variant of a workload. Its *ratio* compares it with the best peer, or with the
variant that the workload takes as its baseline. *Served* is how many of the goroutines got the lock in the
worst round.
`

func writeReport(dir string, rows []row) error {
	all := generated("Performance: every row", "make bench", rowsLegend)
	for _, g := range groups {
		all += "\n## " + g.title + "\n\n" + tableHead + "\n"
		for _, r := range rowsOf(g.name, rows) {
			all += r.String() + "\n"
		}
	}
	page, err := os.ReadFile(filepath.Join(dir, "performance.md"))
	if err != nil {
		return err
	}
	summarised, err := withSummaries(string(page), rows)
	if err == nil {
		err = writeFile(dir, "performance.md", summarised)
	}
	return errors.Join(err, writeFile(dir, "performance-rows.md", all), writeFile(dir, "performance.svg", drawChart(rows)))
}

func writeFile(dir, name, content string) error {
	return os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644)
}
