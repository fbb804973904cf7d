// Command comparison turns the conformance suite's reports in a folder into
// comparison.md and comparison.json in another.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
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
