// Command comparison turns the conformance suite's reports in a folder into
// comparison.md and comparison.json in another.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/anylock/anylock/conformance"
)

// reports are results by store.
type reports map[string][]conformance.Result

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: comparison REPORTS DOCS")
	}
	all := reports{}
	paths, _ := filepath.Glob(filepath.Join(os.Args[1], "*.json"))
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err := errors.Join(err, json.Unmarshal(content, &all)); err != nil {
			log.Fatal(err)
		}
	}
	if len(all) == 0 {
		log.Fatal("there are no reports in ", os.Args[1])
	}
	if err := errors.Join(
		os.WriteFile(filepath.Join(os.Args[2], "comparison.json"), all.json(), 0o644),
		os.WriteFile(filepath.Join(os.Args[2], "comparison.md"), all.markdown(), 0o644)); err != nil {
		log.Fatal(err)
	}
}

func (all reports) stores() []string {
	return slices.SortedFunc(maps.Keys(all), func(a, b string) int { return strings.Compare(strings.ToLower(a), strings.ToLower(b)) })
}

// json has a line for each store.
func (all reports) json() []byte {
	var lines []string
	for _, store := range all.stores() {
		results, _ := json.Marshal(all[store]) // they were read from JSON
		lines = append(lines, fmt.Sprintf("%q: %s", store, results))
	}
	return []byte("{\n" + strings.Join(lines, ",\n") + "\n}\n")
}

const introduction = `# Comparison

` + "`make compare`" + ` writes this page and [its JSON](comparison.json) from one run of the conformance suite on each store,
with the client and the servers on one machine (%d cores, %s/%s, %s). etcd, ZooKeeper, Consul, MongoDB, NATS and Raft have
three nodes, RedLock five, Sentinel a primary and two replicas, and Cluster three primaries with a replica each.
MySQL, MariaDB and PostgreSQL have a primary and a replica, and Kubernetes one API server. Servers have [their default settings](contributing.md#the-test-servers),
except that those of "RedLock, logged" sync each write to a log. The servers' files are in memory and several stores run at once, so the figures are rough.
See [choosing a backend](choosing.md) for advice, and
[performance](performance.md) for careful figures.

- **held**: there were never two holders. **held\***: none was seen, but the store does not rule it out.
- **two holders**: the store forgot a grant and admitted a second. The first was told, and tokens still rose.
- An empty cell is a case that was not run on that store. For RedLock, "server" is three of the five.
- A server that is "killed" is started again on its own files. A restart or a switchover is an orderly one.
- Takeover is from a holder's death to the next grant, with a TTL of 2 s. Recovery is from the leader's death to
  the next grant, with the test servers' short election timeouts. On Cluster it is until every shard grants.

`

func (all reports) markdown() []byte {
	var page bytes.Buffer
	stores := all.stores()
	fmt.Fprintf(&page, introduction, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
	fmt.Fprintf(&page, "| | %s |\n|---%s|\n", strings.Join(stores, " | "), strings.Repeat("|---", len(stores)))
	row := func(label, name string, cell func(conformance.Result) string) {
		fmt.Fprintf(&page, "| %s |", label)
		for _, store := range stores {
			text := ""
			for _, r := range all[store] {
				if rowOf(r) != name {
					continue
				}
				if text = cell(r); len(r.Failures) > 0 {
					text = "**failed**"
					break
				}
			}
			fmt.Fprintf(&page, " %s |", text)
		}
		page.WriteByte('\n')
	}
	for _, f := range [][3]string{
		{"Takeover, ms", "faults/killed_holder", "takeover_ms"}, {"Recovery, ms", "faults/leader_killed", "recovery_ms"},
		{"Lock and unlock, median ms", "speed/pairs", "solo_median_ms"},
		{"Pairs/s, 64 names", "speed/pairs", "spread_per_s"}, {"Pairs/s, one name", "speed/pairs", "hot_per_s"},
	} {
		row(f[0], f[1], func(r conformance.Result) string {
			rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.2g", r.Figures[f[2]]), 64)
			return strconv.FormatFloat(rounded, 'f', -1, 64)
		})
	}
	cases := map[string]bool{}
	for _, results := range all {
		for _, r := range results {
			cases[rowOf(r)] = true
		}
	}
	delete(cases, "speed/pairs")
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		row(strings.NewReplacer("s/", ": ", "_", " ").Replace(name), name, verdict)
	}
	return page.Bytes()
}

// rowOf names a result's row. The group "latency" repeats the promises, so it has one row for all.
func rowOf(r conformance.Result) string {
	if strings.HasPrefix(r.Case, "latency/") {
		return "promises/all_over_a_link_of_40_ms"
	}
	return r.Case
}

func verdict(r conformance.Result) string {
	switch {
	case r.Figures["overlaps"] > 0:
		return "**two holders**"
	case r.Figures["may_forget"] > 0:
		return `held\*`
	case strings.HasPrefix(r.Case, "faults/") && r.Case != "faults/nothing_grows":
		return "held"
	}
	return "passed"
}
