package servers

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

var (
	postgresSoftware  = software{"POSTGRES", "postgres", "postgres:17", "PostgreSQL 13 or later"}
	pgBouncerSoftware = software{"PGBOUNCER", "pgbouncer", "edoburu/pgbouncer", "PgBouncer"}
)

var (
	postgresRecipe = recipe{software: postgresSoftware, sizes: []int{1, 2}, start: startPostgres,
		leads: postgresLeads, settled: postgresSettled, switchOver: switchPostgresOver}
	pgBouncerRecipe = recipe{software: pgBouncerSoftware, sizes: []int{1}, start: startPgBouncer}
)

func newPostgresNodes(s *Store) []*Node {
	s.User = account
	s.Nodes = s.newNodes("db", s.options.Nodes)
	for _, n := range s.Nodes {
		n.spec.unprivileged = true
		n.spec.stopSignal = syscall.SIGINT // SIGTERM would wait for every client to leave
		n.spec.ready = func(ctx context.Context) error { return n.postgresConfirms(ctx, "true") }
	}
	return s.Nodes
}

// postgresConfirms returns nil if an SQL condition is true on the node.
func (n *Node) postgresConfirms(ctx context.Context, condition string) error {
	config, err := pgconn.ParseConfig("postgres://" + n.Addr + "/postgres?sslmode=disable")
	if err != nil {
		return err
	}
	config.User, config.Password, config.TLSConfig = n.store.User, n.store.Password, n.store.TLS()
	if config.TLSConfig != nil {
		config.TLSConfig.ServerName = loopback
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	results, err := conn.Exec(ctx, "SELECT WHERE "+condition).ReadAll()
	if err == nil && results[0].CommandTag.RowsAffected() == 0 {
		err = fmt.Errorf("not true on %s: %s", n.name, condition)
	}
	return err
}

// startPostgres starts a primary, and perhaps a standby that streams from it asynchronously.
func startPostgres(ctx context.Context, s *Store) error {
	nodes := newPostgresNodes(s)
	for i, n := range nodes {
		n.spec.setup = []string{"initdb", "--no-sync", "--no-locale", "--auth=trust", "--username=" + account, n.dataDir()}
		n.spec.argv = []string{"postgres", "-D", n.dataDir(), "-h", loopback, "-p", strconv.Itoa(n.port), "-k", "",
			"--hba_file=" + n.path("hba"), "--shared_buffers=32MB", "--dynamic_shared_memory_type=mmap"}
		kind, method := "host", "trust"
		if s.options.Auth {
			n.spec.setup, method = append(n.spec.setup, "--pwfile="+n.path("password")), "scram-sha-256"
		}
		if s.options.TLS {
			kind, method = "hostssl", method+" clientcert=verify-ca"
			n.spec.argv = append(n.spec.argv, "--ssl=on", "--ssl_ca_file="+s.CA,
				"--ssl_cert_file="+s.server.certFile, "--ssl_key_file="+s.server.keyFile)
		}
		if len(nodes) == 2 {
			// Each node names the other, which matters only while it is the standby. The primary
			// keeps some log, so that a standby which was down can catch up.
			peer := fmt.Sprintf("host=%s port=%d user=%s sslmode=disable", loopback, nodes[1-i].port, account)
			n.spec.argv = append(n.spec.argv, "--primary_conninfo="+peer, "--wal_keep_size=128MB", "--wal_retrieve_retry_interval=100ms")
			if i == 1 {
				n.spec.setup = []string{"pg_basebackup", "--dbname=" + peer, "--pgdata=" + n.dataDir(),
					"--write-recovery-conf", "--checkpoint=fast", "--no-sync"}
			}
		}
		n.spec.argv = append(n.spec.argv, s.options.Settings...)
		n.spec.files = map[string]string{"password": lines(s.Password),
			"hba": lines(kind+" all all 127.0.0.1/32 "+method, "host replication all 127.0.0.1/32 trust")}
		if err := launch(ctx, nodes[i:i+1]); err != nil { // in turn, since the standby is a copy
			return err
		}
	}
	return nil
}

func postgresLeads(ctx context.Context, n *Node) error {
	return n.postgresConfirms(ctx, "NOT pg_is_in_recovery()")
}

const standbyStreams = "EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming' AND replay_lsn IS NOT NULL)"

func postgresSettled(ctx context.Context, s *Store) error {
	if len(s.Nodes) == 1 {
		return nil
	}
	primary, err := s.Leader(ctx)
	if err != nil {
		return err
	}
	return primary.postgresConfirms(ctx, standbyStreams)
}

// switchPostgresOver loses nothing, because a primary that is shut down in good order first
// sends all of its log to a standby that streams, which replays it before it is promoted.
func switchPostgresOver(ctx context.Context, primary, standby *Node) error {
	if err := poll(ctx, func(ctx context.Context) error { return primary.postgresConfirms(ctx, standbyStreams) }); err != nil {
		return err
	}
	if err := primary.Stop(ctx); err != nil {
		return err
	}
	if err := standby.postgresConfirms(ctx, "pg_promote()"); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(primary.dataDir(), "standby.signal"), nil, 0o600); err != nil {
		return err
	}
	return primary.Restart(ctx)
}

// startPgBouncer pools by transaction, which LISTEN and session state do not survive.
// The server behind it must ask for no password.
func startPgBouncer(ctx context.Context, s *Store) error {
	host, port, err := net.SplitHostPort(s.options.Upstream)
	if err != nil {
		return err
	}
	n := newPostgresNodes(s)[0]
	method := "any"
	if s.options.Auth {
		method = "scram-sha-256"
	}
	n.spec.argv = []string{"pgbouncer", n.path("ini")}
	n.spec.files = map[string]string{"users": lines(fmt.Sprintf("%q %q", s.User, s.Password)), "ini": lines(append([]string{
		"[databases]", fmt.Sprintf("postgres = host=%s port=%s user=%s", host, port, account),
		"[pgbouncer]", "listen_addr = " + loopback, fmt.Sprint("listen_port = ", n.port), "unix_socket_dir =",
		"auth_type = " + method, "auth_file = " + n.path("users"), "pool_mode = transaction", "log_connections = 0", "log_disconnections = 0",
	}, s.options.Settings...)...)}
	return launch(ctx, s.Nodes)
}
