package postgres

import (
	"net"
	"os"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
)

func init() {
	dialect := dsn.Dialect{
		PassesOn: true, Sockets: true, Adapt: adapt,
		Synonyms: [][2]string{
			{"sslmode=no-verify", "sslmode=require"}, {"ssl-mode", "sslmode"}, {"sslaccept=strict", "tls_verify=full"}, {"requiressl=true", "sslmode=require"},
			{"sslfactory=org.postgresql.ssl.NonValidatingFactory", "sslmode=require"},
			{"channel_binding", "channel_binding"}, {"connect_timeout", "connect_timeout"}, {"database", "dbname"},
			{"application_name", "application_name"}, {"fallback_application_name", "application_name"},
		},
		Refused: map[string]string{
			"target_session_attrs=read-only": dsn.ReadsReplicas, "target_session_attrs=standby": dsn.ReadsReplicas,
			"target_session_attrs=prefer-standby": dsn.ReadsReplicas, "readOnly=true": dsn.ReadsReplicas,
			"targetServerType=secondary": dsn.ReadsReplicas, "targetServerType=preferSecondary": dsn.ReadsReplicas,
			"targetServerType=slave": dsn.ReadsReplicas, "targetServerType=preferSlave": dsn.ReadsReplicas,
			"default_transaction_read_only=true": "locks need to write", "replication": "a replication connection is not for locks",
			"gssencmode=require": "pgx cannot encrypt with GSSAPI", "sslcrl": "pgx checks no revocation list",
			"ssl_min_protocol_version=TLSv1.3": "pgx also takes TLS 1.2; WithTLS can rule that out",
			"hostaddr":                         "pgx does not take it; give the address as the host, and the name as tls_server_name",
		},
		// By line: what is left of those above; libpq; Prisma and hosting providers; JDBC; the rest.
		Ignored: `sslaccept requiressl readOnly targetServerType gssencmode
			keepalives keepalives_idle keepalives_interval keepalives_count tcp_user_timeout sslcompression load_balance_hosts gssdelegation ssl_min_protocol_version
			pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size max_idle_connection_lifetime max_connection_lifetime supa workaround uselibpqcompat
			sslfactory prepareThreshold loginTimeout tcpKeepAlive reWriteBatchedInserts stringtype loadBalanceHosts
			binary_parameters disable_prepared_binary_result prepared_statement_cache_size prepared_statements pool pool_size encoding charset serverVersion reconnect`,
	}
	for _, scheme := range []string{"postgres", "postgresql"} {
		dsn.Register(scheme, backend.Driver{Port: 5432, Params: []string{"sslmode"}, Open: open}, dialect)
	}
}

func adapt(u *backend.URL) error {
	dsn.TakeCredentials(u)
	adaptHosts(u)
	adaptSchema(u.Params)
	adaptTLS(u.Params)
	return nil
}

func adaptHosts(u *backend.URL) {
	hasPort := func(host string) bool {
		_, port, _ := net.SplitHostPort(host)
		return port != "" && !dsn.IsSocket(host)
	}
	if hosts := strings.Split(u.Params["host"], ","); slices.ContainsFunc(hosts, hasPort) { // SQLAlchemy's
		u.Hosts = hosts
		delete(u.Params, "host")
	}
	if folder, port, ok := strings.Cut(u.Params["unix_sock"], "/.s.PGSQL."); ok { // pg8000's
		u.Params["host"], u.Params["port"] = folder, port
		delete(u.Params, "unix_sock")
	}
	if _, set := u.Params["port"]; !set && !slices.ContainsFunc(u.Hosts, hasPort) {
		u.Params["port"] = "" // so that PGPORT or a service comes before the default
	}
}

// adaptSchema takes a framework's schema for a place where the tables may be. It was not chosen with locks
// in mind, so "$user" stays in the path, and chooseSchema makes no second set.
func adaptSchema(params map[string]string) {
	first := dsn.Take(params, "currentSchema")
	if name := dsn.Take(params, "schema"); name != "" {
		first = pgx.Identifier{name}.Sanitize()
	}
	if name := strings.Trim(first, `"`); name != "" && name != "public" { // That is searched anyway, and PgBouncer refuses a search_path.
		dsn.SetDefault(params, "search_path", first+`, "$user", public`)
	}
}

func adaptTLS(params map[string]string) {
	switch ssl := dsn.Take(params, "ssl"); dsn.Fold(ssl) {
	case "true": // JDBC and Node then check the server, unless sslmode says otherwise.
		dsn.SetDefault(params, "sslmode", "verify-full")
		if slices.Contains([]string{"disable", "allow", "prefer"}, params["sslmode"]) {
			params["sslmode"] = "require"
		}
	case "false":
		dsn.SetDefault(params, "sslmode", "disable")
	default: // asyncpg's
		dsn.SetDefault(params, "sslmode", ssl)
	}
	if params["sslkey"]+params["tls_key"]+params["service"]+os.Getenv("PGSSLKEY") == "" && params["sslrootcert"] == "" {
		dsn.SetDefault(params, "sslrootcert", dsn.Take(params, "sslcert")) // Prisma's is the authority's.
	}
	// Ours replace all of pgx's TLS, so they must have its files too.
	if ours, _ := dsn.UsesTLS(params); ours {
		for theirs, name := range map[string]string{"sslrootcert": "tls_ca", "sslcert": "tls_cert", "sslkey": "tls_key"} {
			if path := dsn.Take(params, theirs); path != "system" {
				dsn.SetDefault(params, name, path)
			}
		}
	}
}
