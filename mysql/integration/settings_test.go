package integration

import (
	"database/sql"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/mysql"
)

func testSettings(t *testing.T, s *servers.Store, admin *sql.DB) {
	t.Run("sessions with odd settings exclude each other", func(t *testing.T) {
		mode := "ANSI,NO_BACKSLASH_ESCAPES"
		if s.Kind == servers.MariaDB {
			mode += ",ORACLE,EMPTY_STRING_IS_NULL,STRICT_ALL_TABLES"
		}
		east := direct(t, s, "time_zone=%27%2B09:00%27&clientFoundRows=true&charset=gbk&sql_mode=%27"+mode+"%27")
		west := direct(t, s, "time_zone=%27-08:00%27&sql_mode=%27%27&parseTime=true&sql_select_limit=1")
		west.SetMaxOpenConns(1)
		pools := []*sql.DB{east, west}
		storetest.Exercise(t, func(opts ...anylock.ClientOption) *anylock.Client {
			db := pools[0]
			pools = pools[1:]
			return storetest.Over(t, mysql.New(db))(opts...)
		})
		storetest.Must(t, east.Ping())
	})
	t.Run("sql_select_limit hides no claim", func(t *testing.T) {
		c := storetest.Over(t, mysql.New(direct(t, s, "sql_select_limit=1")))(anylock.WithNamespace("limit"))
		for range 3 {
			_, err := c.TryLock(t.Context(), "x", anylock.Permits(3))
			storetest.Must(t, err)
		}
		_, err := c.TryLock(t.Context(), "x", anylock.Permits(3))
		storetest.Is(t, err, anylock.ErrLocked)
	})
	t.Run("idle connections are closed", func(t *testing.T) {
		setGlobal(t, direct(t, s, ""), "wait_timeout", "1")
		storetest.SurvivesIdleTimeout(t, s.URL(), time.Second)
	})
	t.Run("without autocommit nothing is granted", func(t *testing.T) {
		_, err := storetest.Over(t, mysql.New(direct(t, s, "autocommit=0")))().TryLock(t.Context(), "x")
		says(t, err, anylock.ErrInvalid, "autocommit")

		db := direct(t, s, "")
		db.SetMaxOpenConns(1)
		c := storetest.Over(t, mysql.New(db))()
		storetest.Must(t, c.Ping(t.Context()))
		exec(t, db, "SET autocommit = 0")
		_, err = c.TryLock(t.Context(), "x")
		says(t, err, anylock.ErrInvalid, "autocommit")
	})
	t.Run("an engine without transactions is refused", func(t *testing.T) {
		for _, table := range []string{"anylock_claims", "anylock_results"} {
			exec(t, admin, "ALTER TABLE "+table+" ENGINE = MyISAM")
			_, err := anylock.Open(storetest.Within(t), s.URL())
			exec(t, admin, "ALTER TABLE "+table+" ENGINE = InnoDB")
			says(t, err, anylock.ErrInvalid, "ALTER TABLE "+table)
		}
	})
	t.Run("a full counter is not taken for a guard that has failed", func(t *testing.T) {
		c := storetest.Open(t, s.URL(), anylock.WithNamespace("full"))
		storetest.Must(t, c.Unlock(t.Context(), storetest.Lock(t, c, "x")))
		exec(t, admin, "UPDATE anylock_claims SET seq = 9223372036854775807 WHERE namespace = 'full'")
		_, err := c.TryLock(t.Context(), "x")
		says(t, err, anylock.ErrInvalid, "out of range")
	})
	t.Run("a read-only server is refused, and named as the cause", func(t *testing.T) {
		clients := []*anylock.Client{storetest.Open(t, s.URL()), storetest.Open(t, storetest.As(s, "least", "secret"))}
		for _, idle := range []int{2, 0} { // A pool has no idle connection while others use them all.
			db := poolAt(t, s, s.Nodes[0].Addr, "rejectReadOnly=true", asLeast)
			db.SetMaxIdleConns(idle)
			c := storetest.Over(t, mysql.New(db))()
			storetest.Must(t, c.Ping(t.Context()))
			clients = append(clients, c)
		}
		setGlobal(t, admin, "read_only", "ON")
		for _, c := range clients {
			_, err := c.TryLock(t.Context(), "x")
			says(t, err, anylock.ErrUnavailable, "read-only")
		}
		_, err := anylock.Open(storetest.Within(t), s.URL())
		says(t, err, anylock.ErrUnavailable, "read-only")
	})
	if s.Kind == servers.MySQL {
		t.Run("Group Replication must have one primary", func(t *testing.T) {
			exec(t, admin, "INSTALL PLUGIN group_replication SONAME 'group_replication.so'")
			defer exec(t, admin, "UNINSTALL PLUGIN group_replication")
			exec(t, admin, "SET GLOBAL group_replication_group_name = UUID()")
			c := storetest.Open(t, s.URL(), anylock.WithNamespace("group"))
			storetest.Must(t, c.Unlock(t.Context(), storetest.Lock(t, c, "x")))
			exec(t, admin, "SET GLOBAL group_replication_single_primary_mode = OFF")
			_, err := c.TryLock(t.Context(), "x")
			says(t, err, anylock.ErrInvalid, "single-primary")
		})
	}
}

func asLeast(config *gomysql.Config) { config.User, config.Passwd = "least", "secret" }
