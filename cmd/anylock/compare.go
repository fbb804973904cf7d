package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/conformance"
)

// A comparison has one store's results. Its label is not its URL, which may have a secret.
type comparison struct {
	Store   string               `json:"store"`
	Results []conformance.Result `json:"results"`
}

func newCompare(s *store) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "compare [URL...]", Short: "Check the promises and the speed of your own stores",
		Long: `Compare runs the conformance cases that need no fault, and a benchmark of three seconds,
on each store in turn. It uses throwaway namespaces inside the URL's own, and removes
them. It takes under a minute for each store. The exit code is 1 if a case failed.`,
		Example: "  anylock compare redis://localhost etcd://localhost mem://",
		RunE: func(cmd *cobra.Command, urls []string) error {
			if url, given := s.given(); len(urls) == 0 && !given {
				return errors.New("give the stores' URLs as arguments, or one in ANYLOCK_URL")
			} else if len(urls) == 0 {
				urls = []string{url}
			}
			stores := make([]comparison, len(urls))
			for i, url := range urls { // so that a wrong URL is found at once
				c, err := anylock.Open(cmd.Context(), url)
				if err != nil {
					return fmt.Errorf("store %d: %w", i+1, err)
				}
				stores[i].Store = fmt.Sprintf("%d:%s", i+1, c.Backend())
				_ = c.Close() // nothing is held
			}
			var failure error
			for i, url := range urls {
				var err error
				stores[i].Results, err = conformance.Check(cmd.Context(), url, func(r conformance.Result) {
					fmt.Fprintln(os.Stderr, stores[i].Store, r.Case, verdict(r))
					for _, f := range r.Failures {
						warn("%s", f)
						failure = exit{code: exitFailure}
					}
				})
				if err != nil {
					return err
				}
			}
			if asJSON {
				return cmp.Or(printJSON(stores), failure)
			}
			return cmp.Or(printTable(sideBySide(stores)), failure)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func verdict(r conformance.Result) string {
	if len(r.Failures) > 0 {
		return "FAILED"
	}
	return "ok"
}

func sideBySide(stores []comparison) [][]string {
	row := func(label string, cell func(comparison) string) []string {
		cells := []string{label}
		for _, s := range stores {
			cells = append(cells, cell(s))
		}
		return cells
	}
	rows := [][]string{row("CASE", func(s comparison) string { return s.Store })}
	for i, r := range stores[0].Results {
		rows = append(rows, row(r.Case, func(s comparison) string { return verdict(s.Results[i]) }))
		for _, figure := range slices.Sorted(maps.Keys(r.Figures)) {
			rows = append(rows, row("  "+figure, func(s comparison) string {
				value, ok := s.Results[i].Figures[figure]
				switch {
				case !ok:
					return "-"
				case value < 100:
					return strconv.FormatFloat(value, 'f', 3, 64)
				}
				return strconv.FormatFloat(value, 'f', 0, 64)
			}))
		}
	}
	return rows
}
