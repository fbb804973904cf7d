package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/text"
)

// A result is an anylock.Result for scripts.
type result struct {
	Key      string    `json:"key"`
	KeyBytes []byte    `json:"key_base64,omitempty"` // if the key is not UTF-8
	Size     int       `json:"size"`
	Expires  time.Time `json:"expires"`
}

func newResults(s *store) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "results [PREFIX]", Short: "List the records of Once, and of run's --once and --once-per", Args: cobra.MaximumNArgs(1),
		Long:    `Results lists the keys that are done. "anylock list --once" has those that are running.`,
		Example: "  anylock results\n  anylock results report@ --json",
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.use(cmd.Context(), func(c *anylock.Client) error {
				found, err := collect(cmd.Context(), c.Results, strings.Join(args, ""))
				if err != nil {
					return err
				}
				slices.SortFunc(found, func(a, b anylock.Result) int { return strings.Compare(a.Key, b.Key) })
				return printResults(found, asJSON)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func printResults(found []anylock.Result, asJSON bool) error {
	results, rows := []result{}, [][]string{{"KEY", "BYTES", "EXPIRES"}}
	for _, r := range found {
		expires := r.Expires.UTC().Round(time.Second)
		results = append(results, result{r.Key, bytesUnlessUTF8(r.Key), r.Size, expires})
		rows = append(rows, []string{text.Show(r.Key), strconv.Itoa(r.Size), expires.Format(time.RFC3339)})
	}
	switch {
	case asJSON:
		return printJSON(results)
	case len(found) == 0:
		warn("there is no such record")
		return nil
	}
	return printTable(rows)
}

func newForget(s *store) *cobra.Command {
	return &cobra.Command{
		Use: "forget KEY", Short: "Remove a record of Once, so that its work runs again", Args: exactly(1),
		Long: `Forget takes a key as "anylock results" shows it. "run --once KEY NAME" stores its record under
NAME@KEY, and KEY alone is enough if only one NAME has used it. The exit code is 1 if there is no
such record.`,
		Example: "  anylock forget invoices@2030-01-02",
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.use(cmd.Context(), func(c *anylock.Client) error {
				key, err := findRecord(cmd.Context(), c, args[0])
				if err == nil {
					err = c.Forget(cmd.Context(), key)
				}
				if err != nil {
					return err
				}
				_, err = fmt.Printf("Forgot %s, so its work will run again.\n", text.Show(key))
				return failed(err)
			})
		},
	}
}

func findRecord(ctx context.Context, c *anylock.Client, key string) (string, error) {
	if _, found, err := c.Recall(ctx, key); found || err != nil {
		return key, err
	}
	var keys []string
	for r, err := range c.Results(ctx, "") {
		if err != nil {
			return "", err
		} else if strings.HasSuffix(r.Key, "@"+key) || text.Show(r.Key) == key {
			keys = append(keys, r.Key)
		}
	}
	switch len(keys) {
	case 0:
		return "", failed(fmt.Errorf(`there is no record of %.200q; "anylock results" lists them, and "anylock list --once" the keys that are running`, key))
	case 1:
		return keys[0], nil
	}
	return "", failed(fmt.Errorf("%d records end in that key, such as %q; give the whole of one", len(keys), keys[:2]))
}
