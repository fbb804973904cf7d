package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/anylock/anylock/backend"
)

// A server is what a probe found out about a server that is safe to use.
//
// The next connection may lead elsewhere, and a primary may be demoted under an open one.
// So statements carry a guard: a condition that is true while the findings hold, and
// otherwise raises an error. It also stops accounts that read_only does not bind.
type server struct {
	readGuard, writeGuard string
	// logsStatements is set if replicas run the text of each write. A guard would fail
	// there, so it is sent before the write.
	logsStatements bool
	// readCommitted ends a SELECT, which then never sees a change that may be rolled back.
	readCommitted string
	// chainsInsertID is set if LAST_INSERT_ID() gives what the same statement has set.
	// On TiDB and Vitess it gives what the statement before did.
	chainsInsertID bool
	galera         bool
}

// probe examines the session's server, and refuses one that is unsafe.
func (s *session) probe(ctx context.Context) error {
	settings, err := s.safeSettings(ctx)
	if err != nil {
		return err
	}
	found := settings.server()
	if err := s.probeTables(ctx, found); err != nil {
		return err
	}
	s.server = found
	return nil
}

// settings are a session's variables by name. Those that its server lacks are empty.
type settings map[string]string

func (s *session) safeSettings(ctx context.Context) (settings, error) {
	found := settings{}
	show := func() error {
		_, err := s.query(ctx, "SHOW VARIABLES WHERE Variable_name IN ('read_only', 'innodb_read_only', 'autocommit', "+
			"'transaction_isolation', 'tx_isolation', 'log_bin', 'binlog_format', 'wsrep_on', "+
			"'group_replication_group_name', 'group_replication_single_primary_mode')",
			func(rows *sql.Rows) error {
				var name, value string
				err := rows.Scan(&name, &value)
				found[name] = value
				return err
			})
		return err
	}
	err := show()
	if err == nil && found[found.isolation()] == "" { // MySQL applies sql_select_limit to SHOW, which takes no LIMIT
		err = s.with(ctx, map[string]string{"sql_select_limit": "100"}, show)
	}
	if err != nil {
		return nil, err
	}
	return found, found.check()
}

// isolation is the name of the variable with the isolation level, which newer servers have changed.
func (v settings) isolation() string {
	if v["tx_isolation"] != "" {
		return "tx_isolation"
	}
	return "transaction_isolation"
}

func (v settings) on(name string) bool { return v[name] != "" && v[name] != "OFF" && v[name] != "0" }

func (v settings) inGroup() bool { return v["group_replication_group_name"] != "" }

func (v settings) check() error {
	switch {
	case v.on("read_only"), v.on("innodb_read_only"):
		return errReadOnly
	case !v.on("autocommit"):
		return fmt.Errorf("%w: the connections must have autocommit on", backend.ErrInvalid)
	case v.inGroup() && !v.on("group_replication_single_primary_mode"):
		return fmt.Errorf("%w: Group Replication must be in single-primary mode, since one primary's reads lag behind another's writes", backend.ErrInvalid)
	}
	return nil
}

func (v settings) server() *server {
	found := &server{galera: v.on("wsrep_on"), logsStatements: v.on("log_bin") && v["binlog_format"] == "STATEMENT"}
	// From MariaDB 12 on, read_only is a word and not a number.
	changes := []string{"CONCAT(@@read_only) NOT IN ('0', 'OFF')", "@@autocommit = 0"}
	if v["innodb_read_only"] != "" { // it is what marks a reader on Aurora
		changes = append(changes, "@@innodb_read_only = 1")
	}
	if v.inGroup() {
		changes = append(changes, "@@group_replication_single_primary_mode = 0")
	}
	if v[v.isolation()] == "READ-UNCOMMITTED" {
		found.readCommitted = " LOCK IN SHARE MODE"
	} else {
		changes = append(changes, "@@"+v.isolation()+" = 'READ-UNCOMMITTED'")
	}
	found.readGuard, found.writeGuard = guard(changes), "TRUE"
	if !found.logsStatements {
		found.writeGuard = guard(append(changes, "@@log_bin = 1 AND @@binlog_format = 'STATEMENT'"))
	}
	return found
}

// largestInteger appears in the message of a guard that has failed, and in no other overflow's.
const largestInteger = "18446744073709551615"

// guard gives 1 unless one of the conditions holds. It then overflows, which is an error in every SQL
// mode. A plain statement can also raise one with a subquery of two rows, but that is much slower.
func guard(conditions []string) string {
	return "(" + largestInteger + " + (" + strings.Join(conditions, " OR ") + ") > 0)"
}

func (s *session) probeTables(ctx context.Context, found *server) error {
	var unsafe sql.NullString
	var set, got, none int64
	err := s.conn.QueryRowContext(ctx, fmt.Sprintf("SELECT LAST_INSERT_ID(%d), LAST_INSERT_ID(), "+
		"(SELECT COUNT(*) FROM anylock_claims WHERE FALSE), "+
		"(SELECT MIN(table_name) FROM information_schema.tables WHERE table_schema = DATABASE() "+
		"AND table_name IN ('anylock_claims', 'anylock_results') "+
		"AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO'))"+allRows, 1+rand.Int64N(1<<62))).
		Scan(&set, &got, &none, &unsafe)
	if err == nil && unsafe.Valid {
		return fmt.Errorf("%w: the engine of %s has no transactions, so a restart can forget locks; run ALTER TABLE %[2]s ENGINE = InnoDB",
			backend.ErrInvalid, unsafe.String)
	}
	found.chainsInsertID = got == set
	return err
}

// createTables looks at the settings first, so that it never writes to a replica.
func (s *session) createTables(ctx context.Context) error {
	if _, err := s.safeSettings(ctx); err != nil {
		return err
	}
	for statement := range strings.SplitSeq(strings.TrimSpace(schema), ";\n") {
		if _, err := s.exec(ctx, statement); err != nil {
			return fmt.Errorf("making the tables, which \"anylock schema\" prints: %w", err)
		}
	}
	return nil
}
