package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/move"
	"github.com/anylock/anylock/internal/text"
)

// A mover has what the commands under "move" share.
type mover struct {
	store     *store
	namespace string
	asJSON    bool
	force     bool
}

func newMove(s *store) *cobra.Command {
	m := &mover{store: s}
	cmd := &cobra.Command{
		Use: "move", Short: "Move a running fleet to another store",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 { // It may be a URL with a password, so it is not repeated.
				return errors.New(`unknown command; "move" has "plan", "copy" and "status"`)
			}
			return cmd.Help()
		},
		Long: `A fleet changes stores in two rollouts of its URL. Finish each step before the next:

  1. "plan" prints the "during" and "after" URLs.
  2. Give every client the "during" URL.
  3. "copy" copies the Once records.
  4. Give every client the "after" URL.

The move can be rolled back until the first "after" client takes a lock.`,
		Example: "  anylock move plan redis://old etcd://new\n  anylock move copy \"$DURING\"\n  anylock move status \"$DURING\"",
	}
	cmd.PersistentFlags().StringVar(&m.namespace, "namespace", "", "the namespace in both stores, if the fleet sets it with WithNamespace")
	cmd.PersistentFlags().BoolVar(&m.asJSON, "json", false, "print a JSON object")
	cmd.PersistentFlags().BoolVar(&m.force, "force", false, "override a refusal whose message names this flag")
	cmd.AddCommand(&cobra.Command{
		Use: "plan OLD NEW", Short: "Check both stores, and print the URLs of the two rollouts", Args: exactly(2), RunE: m.plan,
		Long: `OLD is the URL that the fleet has now, with its token_base if it has one. A password that is in
either URL is in those that plan prints.`,
		Example: "  anylock move plan redis://old etcd://new --json",
	}, &cobra.Command{
		Use: "copy [DURING]", Short: "Copy the Once records to the new store", Args: cobra.MaximumNArgs(1), RunE: m.copy,
		Long: `Copy makes the new store's Once records equal to the old one's, so it also removes those that only the
new store has. Run it when every client has the "during" URL. It can be interrupted and repeated.

The exit code is 0 when it is safe to roll out the "after" URL, and 1 if it finds a claim of a
client with another URL, the switch has been made, or it would remove more records than it keeps.
It cannot see a client that is idle.`,
		Example: `  anylock move copy "$DURING"`,
	}, &cobra.Command{
		Use: "status [DURING]", Short: "Show the phase, and the holders that are in only one store", Args: cobra.MaximumNArgs(1), RunE: m.status,
		Example: `  anylock move status "$DURING"`,
	})
	return cmd
}

func (m *mover) flags(cmd *cobra.Command) move.Flags {
	flags := move.Flags{Force: m.force}
	if cmd.Flags().Changed("namespace") { // An empty namespace is one too.
		flags.Namespace = &m.namespace
	}
	return flags
}

func (m *mover) url(args []string) (string, error) {
	if len(args) > 0 {
		return args[0], nil
	}
	if url, given := m.store.given(); given {
		return url, nil
	}
	return "", errors.New(`give the "during" URL as the argument, or in ANYLOCK_URL`)
}

func (m *mover) plan(cmd *cobra.Command, args []string) error {
	urls, err := move.Plan(cmd.Context(), args[0], args[1], m.flags(cmd))
	if err != nil {
		return err
	}
	for _, warning := range urls.Warnings {
		warn("%s", warning)
	}
	if m.asJSON {
		return printJSON(urls)
	}
	_, err = fmt.Printf(`To move from %s to %s, keep both URLs, and quote them in a shell.
This was step 1. Finish each of the others before the next.

2. Give every client the "during" URL:
   %s

3. Run "anylock move copy" with that URL.

4. Give every client the "after" URL, which keeps its token_base for good.
   The first lock that is taken with it, even in a test, cannot be undone:
   %s
`, urls.Old, urls.New, text.Show(urls.During), text.Show(urls.After))
	return failed(err)
}

func (m *mover) copy(cmd *cobra.Command, args []string) error {
	url, err := m.url(args)
	if err != nil {
		return err
	}
	counts := func(p move.Progress) string {
		return fmt.Sprintf("%d copied, %d already equal, %d removed", p.Copied, p.Equal, p.Removed)
	}
	shown := time.Now()
	p, err := move.Copy(cmd.Context(), url, m.flags(cmd), func(p move.Progress) {
		if time.Since(shown) < time.Second {
			return
		}
		if shown = time.Now(); p.WaitsFor == "" {
			warn("so far %s", counts(p))
		} else {
			warn("so far %s; waiting for the lock of the key %.80q", counts(p), p.WaitsFor)
		}
	})
	if err != nil && p.Copied+p.Removed > 0 {
		warn("stopped with %s", counts(p))
	} else if err == nil && p.Copied+p.Equal == 0 {
		warn("%s has no Once records; if the program calls WithNamespace, give that as --namespace", p.Old)
	}
	switch {
	case errors.Is(err, move.ErrUnsafe):
		return failed(err)
	case err != nil:
		return err
	case m.asJSON:
		return printJSON(p)
	}
	_, err = fmt.Printf("Once records from %s to %s: %s.\nIf every client has the \"during\" URL, it is safe to roll out the \"after\" URL.\n", p.Old, p.New, counts(p))
	return failed(err)
}

func (m *mover) status(cmd *cobra.Command, args []string) error {
	url, err := m.url(args)
	if err != nil {
		return err
	}
	r, err := move.Status(cmd.Context(), url, m.flags(cmd))
	for _, warning := range r.Warnings {
		warn("%s", warning)
	}
	switch {
	case errors.Is(err, anylock.ErrUnavailable) && r.Phase != "":
		return fmt.Errorf("the phase is %q, but the holders are unknown: %w", r.Phase, err)
	case err != nil:
		return err
	case m.asJSON:
		return printJSON(r)
	}
	meaning := "The old store's tokens count, and the move can be rolled back."
	if r.Phase == move.Switched {
		meaning = `The new store's tokens count, so finish rolling out the "after" URL.`
	}
	fmt.Printf("From %s to %s.\nPhase: %s. %s\nHolders in both stores: %d. Claims in only one: %d.\n", r.Old, r.New, r.Phase, meaning, r.InBoth, len(r.Lone))
	if len(r.Lone) == 0 {
		return nil
	}
	rows := [][]string{{}, {"NAME", "STORE", "STATE", "CLIENT", "OWNER"}}
	for _, l := range r.Lone {
		name, state := text.Show(l.Name), "waits"
		if l.Once {
			name += " (Once)"
		}
		if l.Holds {
			state = "holds"
		}
		rows = append(rows, []string{name, l.Store, state, string(l.Client), text.Show(l.Owner)})
	}
	return printTable(rows)
}
