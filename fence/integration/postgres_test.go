package integration

import (
	"database/sql"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func openPostgres(t *testing.T, url string) (*sql.DB, *fence.Fence) {
	db, err := sql.Open("pgx", url)
	storetest.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	f, err := fence.New(db, fence.Postgres)
	storetest.Must(t, err)
	return db, f
}

func apply(db *sql.DB, statement string) error {
	_, err := db.Exec(statement)
	return err
}

func nothing(*sql.Tx) error { return nil }

func TestAGuardThatWaitsInASerializableTransaction(t *testing.T) {
	s := servers.Need(t, servers.Postgres, servers.Options{Settings: []string{"--default_transaction_isolation=serializable"}})
	db, f := openPostgres(t, s.URL())
	storetest.Must(t, apply(db, f.Schema()))
	ctx := storetest.Within(t)
	// behind returns the outcome of a call that has had to wait for the holder of a token.
	behind := func(token int64, call func() error) error {
		outcome := make(chan error, 1)
		storetest.Must(t, f.Do(ctx, "r", token, func(*sql.Tx) (err error) {
			go func() { outcome <- call() }()
			for waits := false; err == nil && !waits; time.Sleep(10 * time.Millisecond) {
				err = db.QueryRowContext(ctx, "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)").Scan(&waits)
			}
			return err
		}))
		return <-outcome
	}
	storetest.Must(t, behind(1, func() error { return f.Do(ctx, "r", 2, nothing) }))
	storetest.Is(t, behind(4, func() error { return f.Do(ctx, "r", 3, nothing) }), fence.ErrStale)

	tx, err := db.BeginTx(ctx, nil)
	storetest.Must(t, err)
	defer tx.Rollback()
	storetest.Is(t, behind(5, func() error { return f.Guard(ctx, tx, "r", 6) }), fence.ErrConflict)
}

func TestRolesWithSchemasOfTheirOwnShareOneTable(t *testing.T) {
	s := servers.Need(t, servers.Postgres, servers.Options{})
	admin, f := openPostgres(t, s.URL())
	storetest.Must(t, apply(admin, "CREATE USER web; CREATE SCHEMA AUTHORIZATION web; CREATE USER worker; CREATE SCHEMA AUTHORIZATION worker"))
	web, webFence := openPostgres(t, storetest.As(s, "web", ""))
	worker, workerFence := openPostgres(t, storetest.As(s, "worker", ""))
	ctx := storetest.Within(t)

	storetest.Must(t, apply(web, f.Schema()))
	storetest.Must(t, apply(web, f.Schema()))
	if err := apply(worker, f.Schema()); err == nil || !strings.Contains(err.Error(), "in the schema web") {
		t.Fatalf("making a second table gave %v", err)
	}

	storetest.Must(t, apply(admin, "ALTER TABLE web.anylock_fences SET SCHEMA public; GRANT ALL ON anylock_fences TO worker"))
	storetest.Must(t, apply(worker, f.Schema()))
	storetest.Must(t, webFence.Do(ctx, "r", 2, nothing))
	storetest.Is(t, workerFence.Do(ctx, "r", 1, nothing), fence.ErrStale)

	apart, apartFence := openPostgres(t, storetest.As(s, "worker", "")+"?search_path=worker")
	storetest.Must(t, apply(apart, f.Schema()))
	storetest.Must(t, apartFence.Do(ctx, "r", 1, nothing))
}
