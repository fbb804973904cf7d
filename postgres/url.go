package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/secret"
)

func open(u backend.URL) (backend.Backend, error) {
	settings := settingsOf(u)
	if u.TLS != nil {
		if settings["sslmode"] == "disable" {
			return nil, errors.New("sslmode is disable, but a tls parameter is set")
		}
		settings["sslmode"] = "require" // Its configuration is replaced for each connection.
	}
	latest, err := follow(settings)
	if err != nil {
		return nil, err
	}
	first := latest()
	first.BeforeConnect = func(ctx context.Context, c *pgx.ConnConfig) error {
		if now := latest().ConnConfig.Copy(); slices.Equal(addresses(&now.Config), addresses(&c.Config)) {
			// The whole of it is taken, since pgx 5.13 keeps sslcert in a private field. newPools has set these two.
			now.DialFunc, now.ConnectTimeout = c.DialFunc, c.ConnectTimeout
			c.Config = now.Config
		}
		return applySecrets(ctx, u, c)
	}
	first.ConnConfig.DialFunc = new(net.Dialer).DialContext
	return backend.Func(func(s backend.Settings) (backend.Conn, error) { return connect(first.Copy(), nil, s) }), nil
}

// settingsOf returns all that pgx is to parse. The password is left out, since it can change.
func settingsOf(u backend.URL) map[string]string {
	settings := map[string]string{}
	maps.Copy(settings, u.Params)
	var hosts, ports []string
	for _, address := range u.Hosts {
		host, port, err := net.SplitHostPort(address)
		if err != nil { // a socket's folder
			host = address
		}
		hosts, ports = append(hosts, host), append(ports, cmp.Or(port, "5432"))
	}
	dsn.SetDefault(settings, "host", strings.Join(hosts, ","))
	dsn.SetDefault(settings, "port", strings.Join(ports, ","))
	dsn.SetDefault(settings, "dbname", strings.TrimPrefix(u.Path, "/"))
	dsn.SetDefault(settings, "user", u.User)
	if strings.Contains(settings["host"], ",") {
		settings["target_session_attrs"] = "read-write"
	}
	maps.DeleteFunc(settings, func(_, value string) bool { return value == "" })
	return settings
}

// fileSettings name files that pgx would read whole, each with its environment variable.
var fileSettings = map[string]string{
	"sslrootcert": "PGSSLROOTCERT", "sslcert": "PGSSLCERT", "sslkey": "PGSSLKEY", "passfile": "PGPASSFILE", "servicefile": "PGSERVICEFILE",
}

// follow parses the settings again at each call of its result, since that reads pgx's own files, such as sslcert and passfile.
func follow(settings map[string]string) (func() *pgxpool.Config, error) {
	var hadPassword atomic.Bool
	return secret.Follow(func() (*pgxpool.Config, error) {
		config, err := parse(settings)
		if err == nil && config.ConnConfig.Password != "" {
			hadPassword.Store(true)
		} else if err == nil && hadPassword.Load() { // pgx takes a missing passfile for none.
			err = fs.ErrNotExist
		}
		return config, err
	})
}

func parse(settings map[string]string) (*pgxpool.Config, error) {
	for setting, variable := range fileSettings {
		// pgx knows which of them may be missing.
		if _, err := secret.ReadFile(cmp.Or(settings[setting], os.Getenv(variable))); err != nil && !errors.As(err, new(*fs.PathError)) {
			return nil, fmt.Errorf("%s: %w", setting, err)
		}
	}
	config, err := pgxpool.ParseConfig("postgres://?" + dsn.Query(settings))
	if unparsed, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		unparsed.ConnString = "postgres://…" // It may have secrets of which pgx does not know.
	}
	return config, err
}

func applySecrets(ctx context.Context, u backend.URL, c *pgx.ConnConfig) error {
	user, password, err := u.Login(ctx)
	c.User, c.Password = cmp.Or(user, c.User), cmp.Or(password, c.Password)
	if u.TLS != nil {
		servers := serversOf(&c.Config)
		for _, server := range servers {
			if theirs := server.TLSConfig; theirs != nil { // A socket has none.
				server.TLSConfig = u.TLSFor(server.Host)
				server.TLSConfig.NextProtos = theirs.NextProtos
			}
		}
		setServers(&c.Config, servers)
	}
	return err
}
