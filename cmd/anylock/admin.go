package main

import (
	"database/sql"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/internal/text"
	"github.com/anylock/anylock/mysql"
	"github.com/anylock/anylock/postgres"
	"github.com/anylock/anylock/raft"
)

func newSchema() *cobra.Command {
	return &cobra.Command{
		Use: "schema [mysql|postgres]", Short: "Print the SQL that makes the tables (default mysql)",
		Example:   "  anylock schema | mysql mydb\n  anylock schema postgres | psql mydb",
		ValidArgs: []string{"mysql", "postgres"}, Args: cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs),
		RunE: func(_ *cobra.Command, args []string) error {
			schema, dialect := mysql.Schema(), fence.MySQL
			if slices.Contains(args, "postgres") {
				schema, dialect = postgres.Schema(), fence.Postgres
			}
			f, err := fence.New(new(sql.DB), dialect) // It sends nothing.
			if err == nil {
				_, err = fmt.Printf("%s\n-- Package fence needs this one, in the database that it guards.\n%s;\n", schema, f.Schema())
			}
			return failed(err)
		},
	}
}

func newRaft(s *store) *cobra.Command {
	var asJSON bool
	members := &cobra.Command{
		Use: "members", Short: "List the cluster's nodes", Args: exactly(0),
		Example: "  anylock raft members --url raft://h1:7000",
		RunE: func(cmd *cobra.Command, _ []string) error {
			url, err := s.url()
			if err != nil {
				return err
			}
			members, err := raft.Members(cmd.Context(), url)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(members)
			}
			rows := [][]string{{"ADDRESS", "LEADER"}}
			for _, m := range members {
				rows = append(rows, []string{text.Show(m.Address), strconv.FormatBool(m.Leader)})
			}
			return printTable(rows)
		},
	}
	members.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	cmd := &cobra.Command{
		Use: "raft", Short: "Show or remove the nodes of an embedded Raft cluster",
		Args: exactly(0), RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		Long:    "To add or replace a node, start it with an empty folder.",
		Example: "  anylock raft members --url raft://h1:7000\n  anylock raft remove h3:7000 --url raft://h1:7000",
	}
	cmd.AddCommand(members, &cobra.Command{
		Use: "remove ADDRESS", Short: "Remove a node that will not come back", Args: exactly(1),
		Example: "  anylock raft remove h3:7000 --url raft://h1:7000",
		RunE: func(cmd *cobra.Command, args []string) error {
			url, err := s.url()
			if err != nil {
				return err
			}
			return raft.Remove(cmd.Context(), url, args[0])
		},
	})
	return cmd
}
