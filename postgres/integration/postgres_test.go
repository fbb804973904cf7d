package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/postgres"
)

func direct(t *testing.T, s *servers.Store, params string) *pgxpool.Pool {
	config, err := pgxpool.ParseConfig(fmt.Sprintf("postgres://%s/postgres?sslmode=verify-full&sslrootcert=%s&sslcert=%s&sslkey=%s%s",
		s.Nodes[0].Addr, s.CA, s.Cert, s.Key, params))
	storetest.Must(t, err)
	config.ConnConfig.User, config.ConnConfig.Password = s.User, s.Password
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	storetest.Must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func TestTheContractOverAUsersPool(t *testing.T) {
	t.Parallel()
	storetest.Contract(t, postgres.New(newPool(t, start(t).URL())))
}

func TestServer(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Postgres, servers.Options{TLS: true, Auth: true})
	admin := direct(t, s, "")
	exec := func(t *testing.T, statement string) {
		t.Helper()
		_, err := admin.Exec(t.Context(), statement)
		storetest.Must(t, err)
	}
	exec(t, "CREATE USER least PASSWORD 'secret'; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	least := storetest.As(s, "least", "secret")
	storetest.Refused(t, least, anylock.ErrDenied, "secret")
	exec(t, postgres.Schema()+"GRANT SELECT, INSERT, UPDATE, DELETE ON anylock_claims, anylock_counters, anylock_results TO least")
	storetest.Secure(t, s, least)

	t.Run("a user's small, serializable pool stays open", func(t *testing.T) {
		pool := direct(t, s, "&pool_max_conns=1&default_transaction_isolation=serializable&timezone=Asia/Tokyo")
		storetest.Exercise(t, storetest.Over(t, postgres.New(pool)))
		storetest.Must(t, pool.Ping(t.Context()))
	})
	t.Run("layout", func(t *testing.T) {
		exec(t, "TRUNCATE anylock_claims, anylock_counters, anylock_results")
		const expires = "to_char(expires, 'YYYYMMDD')"
		storetest.Layout(t, s.URL(), func() [][]string {
			return storetest.Rows(t, stdlib.OpenDBFromPool(admin), map[string]string{
				"anylock_claims":   "namespace, encode(resource, 'escape'), claim, seq, max_holders, " + expires + ", ttl::text, channel, record",
				"anylock_counters": "*",
				"anylock_results":  "namespace, encode(resource, 'escape'), " + expires + ", result",
			})
		}, func(f []string) {
			exec(t, fmt.Sprintf("INSERT INTO %s VALUES ('%s')", f[0], strings.Join(f[1:], "', '")))
		})
	})
}
