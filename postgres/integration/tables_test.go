package integration

import (
	"errors"
	"fmt"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/postgres"
)

const (
	allTables = "anylock_claims, anylock_counters, anylock_results"
	sets      = "pg_class WHERE relname = 'anylock_claims'"
)

func TestTables(t *testing.T) {
	t.Parallel()
	s := start(t)
	operate(t, s.URL()).exec("CREATE USER web; CREATE USER worker")
	web, worker := storetest.As(s, "web", ""), storetest.As(s, "worker", "")
	// Each role has a schema of its own name, which the default search_path puts first.
	afresh := func(t *testing.T) operator {
		admin := operate(t, s.URL())
		admin.exec(`DROP SCHEMA IF EXISTS web, worker CASCADE; DROP TABLE IF EXISTS ` + allTables + `;
			CREATE SCHEMA AUTHORIZATION web; CREATE SCHEMA AUTHORIZATION worker; ALTER USER worker RESET search_path`)
		return admin
	}

	t.Run("a second role makes no second set", func(t *testing.T) {
		admin := afresh(t)
		storetest.Lock(t, storetest.Open(t, web), "x")
		explains(t, storetest.Refused(t, worker, anylock.ErrDenied, ""), anylock.ErrDenied, "already in the schema web")
		admin.exec("GRANT USAGE ON SCHEMA web TO worker; GRANT ALL ON ALL TABLES IN SCHEMA web TO worker")
		explains(t, storetest.Refused(t, worker, anylock.ErrInvalid, ""), anylock.ErrInvalid, "search_path")
		admin.exec(`ALTER USER worker SET search_path = "$user", web`)
		storetest.Busy(t, storetest.Open(t, worker), "x")
	})
	t.Run("roles that start together make one set", func(t *testing.T) {
		admin := afresh(t)
		admin.exec("SELECT pg_advisory_lock(7020662571904623360)") // which clients take to make the tables
		var outcomes []<-chan error
		for _, url := range []string{web, worker} {
			c := storetest.Over(t, postgres.New(newPool(t, url+"?default_transaction_isolation=serializable")))()
			outcomes = append(outcomes, inBackground(func() error { return tryLock(t, c, "x") }))
		}
		admin.await(2, blocked)
		admin.exec("SELECT pg_advisory_unlock_all()")
		first, second := <-outcomes[0], <-outcomes[1]
		if storetest.Is(t, errors.Join(first, second), anylock.ErrDenied); first != nil && second != nil || admin.count(sets) != 1 {
			t.Errorf("there are %d sets, after %v and %v", admin.count(sets), first, second)
		}
	})
	t.Run("a missing table is made beside the others", func(t *testing.T) {
		admin := afresh(t)
		admin.exec("SET ROLE worker; " + postgres.Schema() + "DROP TABLE anylock_results; RESET ROLE")
		admin.exec("GRANT ALL ON SCHEMA web TO worker; ALTER USER worker SET search_path = web, worker")
		storetest.Lock(t, storetest.Open(t, worker), "x")
		if n := admin.count(sets); n != 1 {
			t.Errorf("there are %d sets", n)
		}
	})
	t.Run("a search_path that names its schemas gets a set of its own", func(t *testing.T) {
		admin := afresh(t)
		storetest.Lock(t, storetest.Open(t, web), "x")
		admin.exec("ALTER USER worker SET search_path = web, worker") // the first of which it may not use
		explains(t, storetest.Refused(t, worker, anylock.ErrDenied, ""), anylock.ErrDenied, "already in the schema web")
		admin.exec("ALTER USER worker SET search_path = worker")
		storetest.Must(t, tryLock(t, storetest.Open(t, worker), "x"))
	})
	t.Run("sets that were made on purpose stay apart", func(t *testing.T) {
		afresh(t)
		for _, url := range []string{web, worker} {
			operate(t, url).exec(postgres.Schema())
			storetest.Must(t, tryLock(t, storetest.Open(t, url), "x"))
		}
	})

	const policy = "ALTER TABLE anylock_claims ENABLE ROW LEVEL SECURITY; CREATE POLICY mine ON anylock_claims USING (%s)"
	for _, tt := range []struct{ name, change, refusal string }{
		{"an unlogged table is refused", "ALTER TABLE anylock_claims SET UNLOGGED", "anylock_claims is unlogged"},
		{"a policy that hides holders is refused",
			"ALTER TABLE anylock_claims ADD maker name DEFAULT current_user;" + fmt.Sprintf(policy, "maker = current_user"), "policy mine"},
		{"a policy on namespaces is allowed", fmt.Sprintf(policy, "namespace = 'anylock'"), ""},
	} {
		t.Run(tt.name, func(t *testing.T) {
			afresh(t).exec(postgres.Schema() + "GRANT ALL ON " + allTables + " TO web;" + tt.change)
			err := tryLock(t, storetest.Over(t, postgres.New(newPool(t, web)))(), "x")
			if tt.refusal == "" {
				storetest.Must(t, err)
			} else {
				explains(t, err, anylock.ErrInvalid, tt.refusal)
			}
		})
	}
}
