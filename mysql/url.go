package mysql

import (
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
)

// settingValue is one word, number or string. go-sql-driver/mysql puts it in a SET statement as it is.
var settingValue = regexp.MustCompile(`^(?:[\w.+-]+|'[^'\\]*'|"[^"\\]*")$`)

func init() {
	const notReplicated = "the other servers would not have the locks"
	dsn.Register("mysql", backend.Driver{Port: 3306, Open: open}, dsn.Dialect{
		PassesOn: true, Sockets: true, Adapt: adapt,
		AliasSynonyms: map[string][][2]string{"mariadb": {{"useSSL=true", "ssl=true"}}}, // Its own connector checks the server.
		Synonyms: [][2]string{
			{"ssl-capath", "tls_ca"}, {"sslrootcert", "tls_ca"}, {"serverSslCert", "tls_ca"}, {"ssl-cert", "ssl-cert"}, {"ssl-key", "tls_key"},
			{"disableSslHostnameVerification=true", "tls_verify=ca"}, {"trustServerCertificate=true", "tls_verify=none"},
			{"unix_socket", "socket"}, {"socketPath", "socket"}, {"enable-cleartext-plugin=true", "allowCleartextPasswords=true"},
		},
		Refused: map[string]string{
			"sql_log_bin": notReplicated, "wsrep_on": notReplicated, "skip_replication": notReplicated,
			"timestamp": "it stops the clock by which claims expire", "readOnly=true": dsn.ReadsReplicas,
			"transaction_read_only=true": "locks need to write", "tx_read_only=true": "locks need to write",
		},
		// In turn: what asks for no TLS, and what is left of those above; Connector/J; Prisma, Rails and Node; Python and the command line.
		Ignored: `ssl_verify_identity=false ssl-verify-server-cert=false ssl_verify_cert=false sslverify=false verifyServerCertificate=false
			requireSSL=false useSSL=false ssl_disabled=false disableSslHostnameVerification trustServerCertificate readOnly enable-cleartext-plugin strict
			serverTimezone connectionTimeZone useUnicode characterEncoding allowPublicKeyRetrieval autoReconnect useLegacyDatetimeCode zeroDateTimeBehavior sessionVariables
			rewriteBatchedStatements cachePrepStmts useServerPrepStmts prepStmtCacheSize prepStmtCacheSqlLimit allowMultiQueries createDatabaseIfNotExist enabledTLSProtocols
			connection_limit pool_timeout connect_timeout socket_timeout statement_cache_size reconnect pool encoding timezone multipleStatements dateStrings serverVersion waitForConnections queueLimit
			read_timeout write_timeout binary_prefix local_infile auth_plugin get-server-public-key compression init_command`,
	})
}

func adapt(u *backend.URL) error {
	dsn.TakeCredentials(u)
	if socket := dsn.Take(u.Params, "socket"); socket != "" {
		u.Hosts = []string{strings.Trim(socket, "()")}
	}
	if len(u.Hosts) == 0 && u.Path != "" { // as in go-sql-driver/mysql's user@/database
		u.Hosts = []string{"127.0.0.1"}
	}
	return adaptTLS(u.Params)
}

func open(u backend.URL) (backend.Backend, error) {
	database := strings.TrimPrefix(u.Path, "/")
	switch {
	case len(u.Hosts) > 1:
		return nil, errors.New("the URL must have one host, the primary or a name that follows it; a replica takes writes by default, so it could pass for the primary")
	case len(u.Hosts) == 0 || database == "":
		return nil, errors.New("the URL must name a host and a database, as in mysql://user@localhost/database")
	}
	config, err := mysql.ParseDSN("/?" + dsnQuery(u.Params))
	if err != nil {
		return nil, err
	}
	config.Net, config.Addr, config.DBName = "tcp", u.Hosts[0], database
	if dsn.IsSocket(config.Addr) {
		config.Net = "unix"
	}
	config.Logger, config.AllowAllFiles = &mysql.NopLogger{}, false
	config.MultiStatements = true // for an acquire in one round trip
	variables := map[string]string{"autocommit": "1"}
	maps.Copy(variables, shortWaits)
	for name, value := range config.Params {
		if !settingValue.MatchString(value) {
			return nil, fmt.Errorf("the parameter %s is taken for a setting of the session, so it must be one word, number or 'string'", name)
		}
		if _, fixed := variables[strings.ToLower(name)]; !fixed {
			variables[name] = value
		}
	}
	config.Params = variables
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		db := sql.OpenDB(connector{u, config, s.Timeout})
		db.SetMaxOpenConns(maxRequests)
		db.SetConnMaxIdleTime(time.Minute)
		return connect(db, true, s), nil
	}), nil
}

// dsnQuery escapes no more than it must, since go-sql-driver/mysql unescapes only some values.
func dsnQuery(params map[string]string) string {
	escape := strings.NewReplacer("%", "%25", "&", "%26", "+", "%2B", "/", "%2F")
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(params)) {
		pairs = append(pairs, fmt.Sprintf("%s=%s", strings.TrimPrefix(key, "driver."), escape.Replace(params[key])))
	}
	return strings.Join(pairs, "&")
}
