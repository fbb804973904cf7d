package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/postgres"
)

// stallsBehindAHolder has the role slow try a lock, and stalls it for longer than the holder's
// TTL with a lock that an operator takes.
func stallsBehindAHolder(t *testing.T, s *servers.Store, prepare, stall string) {
	a, admin := storetest.Open(t, s.URL()), operate(t, s.URL())
	admin.exec("CREATE USER slow; GRANT ALL ON " + allTables + " TO slow;" + prepare)
	b := storetest.Open(t, storetest.As(s, "slow", ""))
	held := storetest.Lock(t, a, "x", short)
	admin.exec("BEGIN;" + stall)
	outcome := inBackground(func() error { return tryLock(t, b, "x") })
	admin.await(1, blocked)
	time.Sleep(shortTTL)
	admin.exec("COMMIT")
	storetest.Is(t, <-outcome, anylock.ErrLocked)
	storetest.Must(t, held.Err())
}

func TestAnAcquireThatStallsAfterItsSnapshotMissesNoHolder(t *testing.T) {
	t.Parallel()
	// A policy is a way into the middle of the statement that reads the queue.
	stallsBehindAHolder(t, start(t), `ALTER TABLE anylock_claims ENABLE ROW LEVEL SECURITY;
		CREATE POLICY everything ON anylock_claims USING (true);
		CREATE POLICY stall ON anylock_claims AS RESTRICTIVE FOR SELECT USING ((SELECT true FROM pg_advisory_xact_lock_shared(1)))`,
		"SELECT pg_advisory_xact_lock(1)")
}

func TestAnAcquireThatWaitsUnderRepeatableReadMissesNoHolder(t *testing.T) {
	t.Parallel()
	stallsBehindAHolder(t, start(t, "--default_transaction_isolation=repeatable read"), "", "LOCK anylock_counters")
}

func TestSettingsThatChangeHowTextIsRead(t *testing.T) {
	t.Parallel()
	s := start(t, "--bytea_output=escape", "--standard_conforming_strings=off", "--backslash_quote=off")
	operate(t, s.URL()).exec("CREATE DATABASE unicode ENCODING UTF8 TEMPLATE template0")
	pool := newPool(t, "postgres://admin@"+s.Nodes[0].Addr+"/unicode?client_encoding=SJIS")
	c, ctx := storetest.Over(t, postgres.New(pool))(), storetest.Within(t)
	const text = "'); -- \\' \"$1\" {,} \x00\x83\\\xff"
	storetest.Lock(t, c, text, anylock.WithValue([]byte(text)))
	if got := storetest.Queue(t, c, text, 0).Holders[0].Value; string(got) != text {
		t.Errorf("the value is %q", got)
	}
	for i := range 2 {
		got, ran, err := c.Once(ctx, text, time.Minute, func(context.Context) ([]byte, error) { return []byte(text), nil })
		if string(got) != text || ran != (i == 0) || err != nil {
			t.Errorf("Once gave %q, %t, %v", got, ran, err)
		}
	}

	// An ID is the only text that is sent as it was found.
	operate(t, "postgres://admin@"+s.Nodes[0].Addr+"/unicode").exec(`UPDATE anylock_claims SET claim = E'it''s \\ "$1", {}'`)
	storetest.Must(t, c.ForceUnlock(ctx, text, storetest.Queue(t, c, text, 0).Holders[0].ID))
}

func TestAGrantSurvivesACrashWithoutSynchronousCommit(t *testing.T) {
	t.Parallel()
	s := start(t, "--synchronous_commit=off", "--wal_writer_delay=10s")
	storetest.Lock(t, storetest.Open(t, s.URL()), "x")
	storetest.Must(t, s.Nodes[0].Restart(t.Context()))
	storetest.Busy(t, storetest.Open(t, s.URL()), "x")
}

func TestIdleTimeout(t *testing.T) {
	t.Parallel()
	const idle = 500 * time.Millisecond
	s := servers.Need(t, servers.Postgres, servers.Options{TLS: true, Settings: []string{fmt.Sprint("--idle_session_timeout=", idle)}})
	storetest.SurvivesIdleTimeout(t, s.URL(), idle)
}
