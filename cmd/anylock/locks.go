package main

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lockset"
	"github.com/anylock/anylock/internal/text"
)

const onceUsage = "work on the locks of running calls of Once, such as those of run --once and --once-per"

// collect takes a * at the end of a prefix for a pattern, unless something starts that way.
func collect[T any](ctx context.Context, list func(context.Context, string) iter.Seq2[T, error], prefix string) (all []T, _ error) {
	noteMisplacedURL(prefix)
	for item, err := range list(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	if start, starred := strings.CutSuffix(prefix, "*"); starred && len(all) == 0 {
		return collect(ctx, list, start)
	} else if strings.ContainsAny(prefix, "*?[") && len(all) == 0 {
		warn("the argument is a prefix, not a pattern")
	}
	return all, nil
}

func newList(s *store) *cobra.Command {
	var asJSON, once bool
	cmd := &cobra.Command{
		Use: "list [PREFIX]", Short: "List the locks that are held or waited for", Args: cobra.MaximumNArgs(1),
		Example: "  anylock list\n  anylock list stock/ --json",
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.use(cmd.Context(), func(c *anylock.Client) error {
				found, err := collect(cmd.Context(), lockset.Of(c, once).List, strings.Join(args, ""))
				if err != nil {
					return err
				}
				locks := []lock{}
				for _, status := range found {
					locks = append(locks, lockOf(status))
				}
				slices.SortFunc(locks, func(a, b lock) int { return strings.Compare(a.Name, b.Name) })
				if asJSON {
					return printJSON(locks)
				}
				if !once {
					defer noteOnceLocks(cmd.Context(), c, strings.TrimSuffix(strings.Join(args, ""), "*"))
				}
				return printLocks(locks)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	cmd.Flags().BoolVar(&once, "once", false, onceUsage)
	return cmd
}

func noteOnceLocks(ctx context.Context, c *anylock.Client, prefix string) {
	for _, err := range c.OnceLocks().List(ctx, prefix) {
		if err == nil {
			warn(`calls of Once are running too; "anylock list --once" shows them and their waiters`)
			return
		}
	}
}

func printLocks(locks []lock) error {
	if len(locks) == 0 {
		warn("nothing is locked")
		return nil
	}
	rows := [][]string{{"NAME", "HOLDER", "AGE", "MODE", "TOKEN", "WAITERS"}}
	for _, l := range locks {
		holder := []string{"-", "-", "-", "-"}
		if len(l.Holders) > 0 {
			holder = describe(slices.MinFunc(l.Holders, func(a, b anylock.Claim) int { return a.Since.Compare(b.Since) }))
		}
		if more := len(l.Holders) - 1; more > 0 {
			holder[0] += fmt.Sprintf(" +%d", more)
		}
		rows = append(rows, slices.Concat([]string{text.Show(l.Name)}, holder, []string{strconv.Itoa(len(l.Waiters))}))
	}
	return printTable(rows)
}

// describe gives a claim's owner, age, mode and token.
func describe(cl anylock.Claim) []string {
	cells := []string{cmp.Or(text.Show(cl.Owner), "-"), "-", string(cl.Mode), "-"}
	if !cl.Since.IsZero() {
		cells[1] = ageOf(cl)
	}
	if cl.Mode == anylock.ModePermit {
		cells[2] = fmt.Sprint("permit/", cl.Permits)
	}
	if cl.Token != 0 {
		cells[3] = strconv.FormatInt(cl.Token, 10)
	}
	return cells
}

func ageOf(cl anylock.Claim) string { return max(time.Since(cl.Since), 0).Round(time.Second).String() }

func newInspect(s *store) *cobra.Command {
	var asJSON, once bool
	cmd := &cobra.Command{
		Use: "inspect NAME", Short: "Show a lock's holders and waiters, in order", Args: exactly(1),
		Example: "  anylock inspect backup\n  anylock inspect backup --json",
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.use(cmd.Context(), func(c *anylock.Client) error {
				noteMisplacedURL(args[0])
				status, err := lockset.Of(c, once).Inspect(cmd.Context(), args[0])
				switch {
				case err != nil:
					return err
				case asJSON:
					return printJSON(lockOf(status))
				case len(status.Holders)+len(status.Waiters) == 0:
					fmt.Println("The lock is free.")
					return nil
				}
				rows := [][]string{{"STATE", "CLAIM", "OWNER", "AGE", "MODE", "TOKEN", "TTL", "VALUE"}}
				for i, cl := range append(status.Holders, status.Waiters...) {
					state := "holds"
					if i >= len(status.Holders) {
						state = "waits"
					}
					rows = append(rows, slices.Concat([]string{state, text.Show(cl.ID)}, describe(cl), []string{cl.TTL.String(), text.Show(string(cl.Value))}))
				}
				return printTable(rows)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	cmd.Flags().BoolVar(&once, "once", false, onceUsage)
	return cmd
}

func newUnlock(s *store) *cobra.Command {
	var claim string
	var asJSON, once bool
	cmd := &cobra.Command{
		Use: "unlock NAME --claim ID", Short: "Force a claim's release", Args: exactly(1),
		Long: `Unlock removes the claim with the ID that "anylock inspect" shows. If its holder is
still running, it learns of that within one TTL, and until then may overlap with the
next. The exit code is 1 if the claim had already gone.`,
		Example: "  anylock unlock backup --claim 5f0c6e1b9a7d4c3e8b2a1f0d9c8e7b6a",
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.use(cmd.Context(), func(c *anylock.Client) error {
				if err := lockset.Of(c, once).ForceUnlock(cmd.Context(), args[0], claim); err != nil {
					return err
				}
				if asJSON {
					return printJSON(map[string]string{"name": args[0], "released": claim})
				}
				fmt.Printf("Released claim %s on %s. If its holder still runs, it learns of that within one TTL.\n", text.Show(claim), text.Show(args[0]))
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&claim, "claim", "", "the claim's ID")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	cmd.Flags().BoolVar(&once, "once", false, onceUsage)
	_ = cmd.MarkFlagRequired("claim") // it is there
	return cmd
}

// A lock is a Status for scripts: its lists are never null, and no name is lost.
type lock struct {
	anylock.Status
	NameBytes []byte `json:"name_base64,omitempty"` // if the name is not UTF-8
}

func lockOf(s anylock.Status) lock {
	return lock{anylock.Status{Name: s.Name, Holders: append([]anylock.Claim{}, s.Holders...), Waiters: append([]anylock.Claim{}, s.Waiters...)}, bytesUnlessUTF8(s.Name)}
}

func bytesUnlessUTF8(name string) []byte {
	if utf8.ValidString(name) {
		return nil
	}
	return []byte(name)
}
