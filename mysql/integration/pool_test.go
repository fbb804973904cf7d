package integration

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/mysql"
)

func testUsersPool(t *testing.T, s *servers.Store) {
	limited := func(t *testing.T, size int, params string) *sql.DB {
		db := direct(t, s, params)
		db.SetMaxOpenConns(size)
		return db
	}
	namespace := anylock.WithNamespace("pool")

	t.Run("the application cannot starve renewal", func(t *testing.T) {
		db := limited(t, 4, "")
		c := storetest.Over(t, mysql.New(db))(namespace, anylock.WithDefaultTTL(3*time.Second))
		held := storetest.Lock(t, c, "x")
		begun := make(chan error, 4)
		for range cap(begun) {
			go func() {
				_, err := db.BeginTx(storetest.Within(t), nil) // it lasts until the test ends
				begun <- err
			}()
		}
		time.Sleep(held.TTL())
		storetest.Must(t, held.Err())
		storetest.Must(t, c.Unlock(t.Context(), storetest.Lock(t, c, "y")))
		storetest.Must(t, c.Unlock(t.Context(), held))
		for range cap(begun) { // the last gets the connection that was kept
			storetest.Must(t, <-begun)
		}
	})
	t.Run("a caller that leaves does not cost the kept connection", func(t *testing.T) {
		route := storetest.Relay(t, s.Nodes[0].Addr)
		db := poolAt(t, s, route.Addr(), "")
		db.SetMaxOpenConns(3)
		c := storetest.Over(t, mysql.New(db))(namespace, anylock.WithDefaultTTL(4*time.Second))
		held := storetest.Lock(t, c, "kept")
		for range 3 {
			go db.BeginTx(storetest.Within(t), nil) // it lasts until the test ends
		}
		time.Sleep(time.Second)
		route.Delay(50 * time.Millisecond)
		hasty, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := c.Inspect(hasty, "kept")
		storetest.Is(t, err, context.DeadlineExceeded)
		time.Sleep(held.TTL())
		storetest.Must(t, held.Err())
	})
	t.Run("clients leave the application two connections", func(t *testing.T) {
		for size := 2; size <= 3; size++ {
			db := limited(t, size, "")
			var clients []*anylock.Client
			for i := range 3 {
				clients = append(clients, storetest.Over(t, mysql.New(db))(namespace))
				storetest.Lock(t, clients[i], fmt.Sprint(i))
			}
			tx, err := db.BeginTx(storetest.Within(t), nil)
			storetest.Must(t, err)
			storetest.Must(t, errors.Join(db.PingContext(storetest.Within(t)), tx.Rollback()))
			for _, c := range clients {
				storetest.Must(t, c.Close())
			}
			for ctx := storetest.Within(t); db.Stats().InUse > 0; time.Sleep(10 * time.Millisecond) {
				storetest.Must(t, ctx.Err())
			}
		}
	})
	t.Run("the kept connection is replaced after the server's idle timeout", func(t *testing.T) {
		c := storetest.Over(t, mysql.New(limited(t, 3, "wait_timeout=1")))(namespace, anylock.WithDefaultTTL(time.Minute))
		held := storetest.Lock(t, c, "idle")
		time.Sleep(2500 * time.Millisecond)
		storetest.Must(t, c.Unlock(t.Context(), held))
	})
	t.Run("a lock outlasts the server's idle timeout", func(t *testing.T) {
		c := storetest.Over(t, mysql.New(direct(t, s, "wait_timeout=1")))(namespace, anylock.WithDefaultTTL(8*time.Second))
		held := storetest.Lock(t, c, "idle")
		time.Sleep(held.TTL()) // its connection is closed before each renewal
		storetest.Busy(t, storetest.Open(t, s.URL(), namespace), "idle")
		storetest.Must(t, held.Err())
	})
}
