package mysql_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/servers"
	"github.com/anylock/anylock/internal/storetest"
	"github.com/anylock/anylock/mysql"
)

func direct(t *testing.T, s *servers.Store, params string) *sql.DB {
	config, err := gomysql.ParseDSN("tcp(" + s.Nodes[0].Addr + ")/anylock?" + params)
	storetest.Must(t, err)
	config.User, config.Passwd, config.TLS = s.User, s.Password, s.TLS()
	connector, err := gomysql.NewConnector(config)
	storetest.Must(t, err)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { db.Close() })
	return db
}

func TestServers(t *testing.T) {
	for _, kind := range []servers.Kind{servers.MySQL, servers.MariaDB} {
		t.Run(string(kind), func(t *testing.T) { testServer(t, servers.Need(t, kind, servers.Options{TLS: true, Auth: true})) })
	}
}

func testServer(t *testing.T, s *servers.Store) {
	admin := direct(t, s, "multiStatements=true")
	exec := func(t *testing.T, statement string, args ...any) {
		t.Helper()
		_, err := admin.Exec(statement, args...)
		storetest.Must(t, err)
	}
	exec(t, "CREATE USER least IDENTIFIED BY 'secret'; GRANT SELECT, INSERT, UPDATE, DELETE ON anylock.* TO least")
	least := storetest.As(s, "least", "secret")
	if err := storetest.Refused(t, least, anylock.ErrDenied, "secret"); !strings.Contains(err.Error(), "anylock schema") {
		t.Errorf("without tables or the right to make them, the error gives no advice: %v", err)
	}
	exec(t, mysql.Schema())
	storetest.Secure(t, s, least)

	t.Run("sessions with odd settings exclude each other", func(t *testing.T) {
		east := direct(t, s, "time_zone=%27%2B09:00%27&clientFoundRows=true&charset=gbk&sql_mode=%27ANSI,NO_BACKSLASH_ESCAPES%27")
		west := direct(t, s, "time_zone=%27-08:00%27&sql_mode=%27%27&parseTime=true")
		west.SetMaxOpenConns(1)
		pools := []*sql.DB{east, west}
		storetest.Exercise(t, func(opts ...anylock.ClientOption) *anylock.Client {
			db := pools[0]
			pools = pools[1:]
			return storetest.Over(t, mysql.New(db))(opts...)
		})
		storetest.Must(t, east.Ping())
	})
	t.Run("a lock outlasts the server's idle timeout", func(t *testing.T) {
		c := storetest.Over(t, mysql.New(direct(t, s, "wait_timeout=1")))(anylock.WithDefaultTTL(8 * time.Second))
		held := storetest.Lock(t, c, "idle")
		time.Sleep(held.TTL()) // its connection is closed before each renewal
		storetest.Busy(t, storetest.Open(t, s.URL()), "idle")
		storetest.Must(t, held.Err())
	})
	t.Run("without autocommit nothing is granted", func(t *testing.T) {
		_, err := storetest.Over(t, mysql.New(direct(t, s, "autocommit=0")))().TryLock(t.Context(), "x")
		storetest.Is(t, err, anylock.ErrInvalid)
	})
	t.Run("a row counts re-entries, and expired rows are swept", func(t *testing.T) {
		exec(t, "INSERT INTO anylock_claims VALUES ('rows', 'dead', 'id', 1, 1, 1, 1, 1, 1, '', '')")
		c := storetest.Open(t, s.URL(), anylock.WithNamespace("rows"), anylock.WithDefaultTTL(2*time.Second))
		_, err := c.Lock(storetest.Lock(t, c, "x").Context(), "x")
		storetest.Must(t, err)
		for ctx, rows := storetest.Within(t), ""; rows != "x:2"; time.Sleep(50 * time.Millisecond) {
			storetest.Must(t, admin.QueryRowContext(ctx, "SELECT GROUP_CONCAT(resource, ':', holds) FROM anylock_claims WHERE namespace = 'rows' AND resource > ''").Scan(&rows))
		}
	})
	t.Run("layout", func(t *testing.T) {
		exec(t, "DELETE FROM anylock_claims; DELETE FROM anylock_results")
		storetest.Layout(t, s.URL(), func() [][]string {
			return storetest.Rows(t, admin, map[string]string{"anylock_claims": "*", "anylock_results": "*"})
		}, func(f []string) {
			var args []any
			for _, field := range f[1:] {
				args = append(args, field)
			}
			exec(t, fmt.Sprintf("INSERT INTO %s VALUES (?%s)", f[0], strings.Repeat(", ?", len(args)-1)), args...)
		})
	})
}
