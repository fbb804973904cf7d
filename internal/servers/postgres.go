package servers

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

var (
	postgresSoftware  = software{"POSTGRES", "postgres", "postgres:17", "PostgreSQL 13 or later"}
	pgBouncerSoftware = software{"PGBOUNCER", "pgbouncer", "edoburu/pgbouncer", "PgBouncer"}
)

var (
	postgresRecipe  = recipe{software: postgresSoftware, sizes: []int{1}, start: startPostgres}
	pgBouncerRecipe = recipe{software: pgBouncerSoftware, sizes: []int{1}, start: startPgBouncer}
)

func newPostgresNode(s *Store) *Node {
	s.User = account
	s.Nodes = s.newNodes("db", 1)
	n := s.Nodes[0]
	n.spec.unprivileged = true
	n.spec.stopSignal = syscall.SIGINT // SIGTERM would wait for every client to leave
	n.spec.ready = func(ctx context.Context) error {
		config, err := pgconn.ParseConfig("postgres://" + n.Addr + "/postgres?sslmode=disable")
		if err != nil {
			return err
		}
		config.User, config.Password, config.TLSConfig = s.User, s.Password, s.clientTLS.Clone()
		if config.TLSConfig != nil {
			config.TLSConfig.ServerName = loopback
		}
		conn, err := pgconn.ConnectConfig(ctx, config)
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	}
	return n
}

func startPostgres(ctx context.Context, s *Store) error {
	n := newPostgresNode(s)
	n.spec.setup = []string{"initdb", "--no-sync", "--no-locale", "--auth=trust", "--username=" + account, n.dataDir()}
	n.spec.argv = []string{"postgres", "-D", n.dataDir(), "-h", loopback, "-p", strconv.Itoa(n.port), "-k", "",
		"--hba_file=" + n.path("hba"), "--max_connections=500", "--shared_buffers=32MB", "--dynamic_shared_memory_type=mmap"}
	kind, method := "host", "trust"
	if s.options.Auth {
		n.spec.setup, method = append(n.spec.setup, "--pwfile="+n.path("password")), "scram-sha-256"
	}
	if s.options.TLS {
		kind, method = "hostssl", method+" clientcert=verify-ca"
		n.spec.argv = append(n.spec.argv, "--ssl=on", "--ssl_ca_file="+s.CA,
			"--ssl_cert_file="+s.server.certFile, "--ssl_key_file="+s.server.keyFile)
	}
	n.spec.files = map[string]string{"password": lines(s.Password), "hba": lines(kind + " all all 127.0.0.1/32 " + method)}
	return launch(ctx, s.Nodes)
}

// startPgBouncer pools by transaction, which LISTEN and session state do not survive.
func startPgBouncer(ctx context.Context, s *Store) error {
	host, port, err := net.SplitHostPort(s.options.Upstream)
	if err != nil {
		return err
	}
	n := newPostgresNode(s)
	n.spec.argv = []string{"pgbouncer", n.path("ini")}
	n.spec.files = map[string]string{"ini": lines(
		"[databases]", fmt.Sprintf("postgres = host=%s port=%s user=%s", host, port, account),
		"[pgbouncer]", "listen_addr = "+loopback, fmt.Sprint("listen_port = ", n.port), "unix_socket_dir =",
		"auth_type = any", "pool_mode = transaction", "max_client_conn = 1000", "log_connections = 0", "log_disconnections = 0",
	)}
	return launch(ctx, s.Nodes)
}
