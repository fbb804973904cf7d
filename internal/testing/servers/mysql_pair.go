package servers

import (
	"context"
	"database/sql"
	"fmt"
	"os"
)

// sqlReplication is how MySQL or MariaDB runs a primary and an asynchronous replica.
type sqlReplication struct {
	flags []string
	// demote makes a server as read-only as it can be.
	demote string
	// follow names a replica's source. It takes a host, a port, a user and whether to use TLS.
	follow string
	// position asks for the transactions that a server has committed.
	position string
	// reached takes a position, waits a second for it, and gives 0 if it came.
	reached string
	// running is what SHOW REPLICA STATUS says while replication works.
	running []string
}

var mySQLReplication = sqlReplication{
	flags:  []string{"--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--relay-log-recovery=ON"},
	demote: "SET GLOBAL super_read_only = ON;",
	follow: "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %d, SOURCE_USER = '%s', SOURCE_SSL = %d, " +
		"SOURCE_AUTO_POSITION = 1, SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 600;",
	position: "SELECT @@global.gtid_executed",
	reached:  "SELECT WAIT_FOR_EXECUTED_GTID_SET('%s', 1) AS behind",
	running:  []string{"Replica_IO_Running=Yes;", "Replica_SQL_Running=Yes;"},
}

var mariaDBReplication = sqlReplication{
	flags:  []string{"--log-slave-updates"},
	demote: "SET GLOBAL read_only = ON;", // which does not bind the account with all rights
	follow: "SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos; " +
		"CHANGE MASTER TO MASTER_HOST = '%s', MASTER_PORT = %d, MASTER_USER = '%s', MASTER_SSL = %d, " +
		"MASTER_SSL_VERIFY_SERVER_CERT = 0, MASTER_USE_GTID = slave_pos, MASTER_CONNECT_RETRY = 1;",
	position: "SELECT @@gtid_binlog_pos",
	reached:  "SELECT MASTER_GTID_WAIT('%s', 1) AS behind",
	running:  []string{"Slave_IO_Running=Yes;", "Slave_SQL_Running=Yes;"},
}

// sqlReplicator is the replica's own account, since a source takes no password as long as the tests'.
const sqlReplicator = "replicator"

// launch starts one node, or a pair whose first node is the primary.
func (r sqlReplication) launch(ctx context.Context, nodes []*Node) error {
	if err := launch(ctx, nodes); err != nil || len(nodes) == 1 {
		return err
	}
	for _, n := range nodes {
		err := execSQL(ctx, n, fmt.Sprintf("SET sql_log_bin = 0; CREATE USER %s; GRANT REPLICATION SLAVE ON *.* TO %[1]s", sqlReplicator))
		if err != nil {
			return err
		}
	}
	if err := r.makeReadOnly(ctx, nodes[1]); err != nil {
		return err
	}
	return r.replicate(ctx, nodes[0], nodes[1])
}

func takesWrites(ctx context.Context, n *Node) error {
	return askSQL(ctx, n, "SELECT CONCAT(@@read_only) IN ('0', 'OFF') AS writable").has("writable=1;")
}

func (r sqlReplication) settled(ctx context.Context, s *Store) error {
	if len(s.Nodes) == 1 {
		return nil
	}
	primary, err := s.Leader(ctx)
	if err != nil {
		return err
	}
	return askSQL(ctx, s.replicaOf(primary), "SHOW REPLICA STATUS").has(r.running...)
}

func (r sqlReplication) switchOver(ctx context.Context, primary, replica *Node) error {
	// Catching up first keeps short the time in which neither node takes writes.
	if err := r.catchUp(ctx, primary, replica); err != nil {
		return err
	}
	if err := r.makeReadOnly(ctx, primary); err != nil {
		return err
	}
	if err := r.catchUp(ctx, primary, replica); err != nil {
		return err
	}
	if err := promoteSQL(ctx, replica); err != nil {
		return err
	}
	return r.replicate(ctx, replica, primary)
}

// makeReadOnly also writes the role to the init file, since a restart forgets SET GLOBAL.
func (r sqlReplication) makeReadOnly(ctx context.Context, n *Node) error {
	if err := os.WriteFile(n.path(sqlInitFile), []byte(sqlInit(n.store)+lines(r.demote)), 0o600); err != nil {
		return err
	}
	return execSQL(ctx, n, r.demote)
}

func promoteSQL(ctx context.Context, n *Node) error {
	if err := os.WriteFile(n.path(sqlInitFile), []byte(sqlInit(n.store)), 0o600); err != nil {
		return err
	}
	return execSQL(ctx, n, "STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF")
}

func (r sqlReplication) replicate(ctx context.Context, primary, replica *Node) error {
	useTLS := 0
	if primary.store.options.TLS {
		useTLS = 1
	}
	return execSQL(ctx, replica, fmt.Sprintf(r.follow, loopback, primary.port, sqlReplicator, useTLS)+" START REPLICA")
}

// catchUp reads the primary's position only once. On a busy machine a replica applies writes more
// slowly than its primary takes them, so it would never reach a position that moved.
func (r sqlReplication) catchUp(ctx context.Context, primary, replica *Node) error {
	var position string
	if err := withSQL(primary, func(db *sql.DB) error { return db.QueryRowContext(ctx, r.position).Scan(&position) }); err != nil {
		return err
	}
	return poll(ctx, func(ctx context.Context) error {
		return askSQL(ctx, replica, fmt.Sprintf(r.reached, position)).has("behind=0;")
	})
}
