package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/mysql"
)

func TestServers(t *testing.T) { eachKind(t, servers.Options{TLS: true, Auth: true}, testServer) }

func testServer(t *testing.T, s *servers.Store) {
	admin := direct(t, s, "multiStatements=true")
	exec(t, admin, "CREATE USER least IDENTIFIED BY 'secret'; GRANT SELECT, INSERT, UPDATE, DELETE ON anylock.* TO least")
	least := storetest.As(s, "least", "secret")
	if err := storetest.Refused(t, least, anylock.ErrDenied, "secret"); !strings.Contains(err.Error(), "anylock schema") {
		t.Errorf("without tables or the right to make them, the error gives no advice: %v", err)
	}
	exec(t, admin, mysql.Schema())
	storetest.Secure(t, s, least)

	t.Run("the contract over a user's pool", func(t *testing.T) { storetest.Contract(t, mysql.New(direct(t, s, ""))) })
	t.Run("a server that refuses is not flooded", func(t *testing.T) { storetest.PacesItsDials(t, s) })
	t.Run("connections are reused under load, and closed after it", func(t *testing.T) {
		const together, rounds = 12, 10
		route := storetest.Relay(t, s.Nodes[0].Addr)
		conn := storetest.Connect(t, storetest.Backend(t, s.URLVia(route.Addr())), "bursts")
		route.Delay(20 * time.Millisecond)
		for range rounds {
			var calls errgroup.Group
			for range together {
				calls.Go(func() error {
					_, err := storetest.Call(storetest.Within(t), conn.Inspect, []string{"x"})
					return err
				})
			}
			storetest.Must(t, calls.Wait())
		}
		if n := route.Accepted(); n > 3*together {
			t.Errorf("%d requests at a time took %d connections", together, n)
		}
		storetest.Eventually(t, "only a few idle connections are left", func() bool { return route.Connections() <= 4 })
	})
	t.Run("settings", func(t *testing.T) { testSettings(t, s, admin) })
	t.Run("the user's pool", func(t *testing.T) { testUsersPool(t, s) })
	t.Run("open transactions", func(t *testing.T) { testOpenTransactions(t, s, admin) })

	t.Run("a claim that expired early is lost at Unlock", func(t *testing.T) {
		c := storetest.Open(t, s.URL(), anylock.WithNamespace("early"), anylock.WithDefaultTTL(time.Minute))
		held := storetest.Lock(t, c, "x")
		time.Sleep(100 * time.Millisecond) // the client's first sweep passes
		exec(t, admin, "UPDATE anylock_claims SET expires_us = 1 WHERE namespace = 'early'")
		storetest.Is(t, c.Unlock(t.Context(), held), anylock.ErrLost)
	})
	t.Run("an account that wrong passwords have blocked is denied", func(t *testing.T) {
		if s.Kind == servers.MySQL {
			exec(t, admin, "CREATE USER blocked IDENTIFIED BY 'secret' FAILED_LOGIN_ATTEMPTS 1 PASSWORD_LOCK_TIME 1")
		} else {
			exec(t, admin, "CREATE USER blocked IDENTIFIED BY 'secret'")
			setGlobal(t, admin, "max_password_errors", "1")
		}
		_ = storetest.Refused(t, storetest.As(s, "blocked", "wrong"), anylock.ErrDenied, "")
		says(t, storetest.Refused(t, storetest.As(s, "blocked", "secret"), anylock.ErrDenied, "secret"), anylock.ErrDenied, "is blocked")
	})
	t.Run("a row counts re-entries, and expired rows are swept", func(t *testing.T) {
		exec(t, admin, "INSERT INTO anylock_claims VALUES ('rows', 'dead', 'id', 1, 1, 1, 1, 1, 1, '', '')")
		c := storetest.Open(t, s.URL(), anylock.WithNamespace("rows"), anylock.WithDefaultTTL(2*time.Second))
		_, err := c.Lock(storetest.Lock(t, c, "x").Context(), "x")
		storetest.Must(t, err)
		for ctx, rows := storetest.Within(t), ""; rows != "x:2"; time.Sleep(50 * time.Millisecond) {
			storetest.Must(t, admin.QueryRowContext(ctx, "SELECT GROUP_CONCAT(resource, ':', holds) FROM anylock_claims WHERE namespace = 'rows' AND resource > ''").Scan(&rows))
		}
	})
	t.Run("layout", func(t *testing.T) {
		exec(t, admin, "DELETE FROM anylock_claims; DELETE FROM anylock_results")
		storetest.Layout(t, s.URL(), func() [][]string {
			return storetest.Rows(t, admin, map[string]string{"anylock_claims": "*", "anylock_results": "*"})
		}, func(f []string) {
			var args []any
			for _, field := range f[1:] {
				args = append(args, field)
			}
			exec(t, admin, fmt.Sprintf("INSERT INTO %s VALUES (?%s)", f[0], strings.Repeat(", ?", len(args)-1)), args...)
		})
	})
}
