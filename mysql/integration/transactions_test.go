package integration

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/mysql"
)

func testOpenTransactions(t *testing.T, s *servers.Store, admin *sql.DB) {
	t.Run("statements do not pile up in the server", func(t *testing.T) { testAbandonedStatements(t, s, admin) })

	t.Run("blocked acquires leave a connection of the user's pool for renewals and releases", func(t *testing.T) {
		db := direct(t, s, "")
		db.SetMaxOpenConns(4)
		conn, held := storetest.Connect(t, mysql.New(db), "few"), storetest.Claims("x")
		storetest.Acquire(t, conn, held)
		// The operator locks just the counter of "x".
		uncommitted(t, admin, "UPDATE anylock_claims SET seq = seq + 1 WHERE namespace = 'few' AND resource = '' AND claim = '3'")
		storetest.Flood(t, 16, func(ctx context.Context, _ int) { storetest.Call(ctx, conn.Acquire, storetest.Claims("x")) })
		storetest.RenewsAndReleases(t, conn, held)
	})
	t.Run("blocked reads starve no release", func(t *testing.T) {
		conn, held := storetest.Connect(t, mysql.New(direct(t, s, "")), "reads"), storetest.Claims("x")
		storetest.Acquire(t, conn, held)
		operator, err := admin.Conn(t.Context())
		storetest.Must(t, err)
		defer operator.Close()
		_, err = operator.ExecContext(t.Context(), "LOCK TABLES anylock_results WRITE")
		storetest.Must(t, err)
		defer operator.ExecContext(t.Context(), "UNLOCK TABLES")
		storetest.Flood(t, 32, func(ctx context.Context, _ int) { conn.Recall(ctx, "k") })
		storetest.RenewsAndReleases(t, conn, held)
	})
	t.Run("a renewal that commits late is not passed", func(t *testing.T) {
		c := storetest.Open(t, s.URL(), anylock.WithNamespace("late"))
		exec(t, admin, "INSERT INTO anylock_claims VALUES ('late', 'x', 'slow', 1, 1, 1, 1, 1, 1, '', '')")
		renewal := uncommitted(t, admin, "UPDATE anylock_claims SET expires_us = 1 << 62 WHERE namespace = 'late' AND resource = 'x' AND claim = 'slow'")
		time.AfterFunc(time.Second, func() { _ = renewal.Commit() })
		storetest.Busy(t, c, "x")
	})
	t.Run("READ UNCOMMITTED does not show a release that is rolled back", func(t *testing.T) {
		namespace := anylock.WithNamespace("dirty")
		held := storetest.Lock(t, storetest.Open(t, s.URL(), namespace), "x")
		db := direct(t, s, "")
		db.SetMaxOpenConns(1)
		c := storetest.Over(t, mysql.New(db))(namespace, anylock.WithTimeout(20*time.Second))
		id := storetest.Queue(t, c, "x", 0).Holders[0].ID
		exec(t, db, "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
		removal := uncommitted(t, admin, "DELETE FROM anylock_claims WHERE namespace = 'dirty' AND resource = 'x' AND claim = '"+id+"'")
		time.AfterFunc(time.Second, func() { _ = removal.Rollback() })
		storetest.Busy(t, c, "x")
		storetest.Must(t, held.Err())
	})
}

func testAbandonedStatements(t *testing.T, s *servers.Store, admin *sql.DB) {
	db, impatient := direct(t, s, ""), anylock.WithTimeout(time.Second)
	byURL := storetest.Open(t, s.URL(), anylock.WithNamespace("url"), impatient)
	byPool := storetest.Over(t, mysql.New(db))(anylock.WithNamespace("own"), impatient)
	storetest.Lock(t, byPool, "first")
	operator := uncommitted(t, admin, "DELETE FROM anylock_claims WHERE owner = 'nobody'") // it scans, and so locks, every row

	ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
	defer cancel()
	var wg sync.WaitGroup
	for i := range 100 {
		wg.Go(func() {
			time.Sleep(time.Duration(i) * 50 * time.Millisecond)
			if _, err := []*anylock.Client{byURL, byPool}[i%2].Lock(ctx, fmt.Sprint(i)); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("Lock gave %v", err)
			}
		})
	}
	wg.Wait()
	// The user's pool waits briefly for locks only once its first acquires have timed out.
	for namespace, mayRemain := range map[string]int{"url": 0, "own": 8} {
		waiting := fmt.Sprintf("SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'INSERT%%x''%x''%%'", namespace)
		for end := time.Now().Add(10 * time.Second); ask[int](t, admin, waiting) > mayRemain; time.Sleep(100 * time.Millisecond) {
			if time.Now().After(end) {
				t.Errorf("%d abandoned acquires of the client %q still wait in the server", ask[int](t, admin, waiting), namespace)
				break
			}
		}
	}

	storetest.Must(t, operator.Rollback())
	storetest.Lock(t, byPool, "last")
	if !ask[bool](t, db, "SELECT @@innodb_lock_wait_timeout = @@global.innodb_lock_wait_timeout") {
		t.Error("a connection went back to the user's pool with other settings")
	}
}
