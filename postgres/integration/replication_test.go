package integration

import (
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/postgres"
)

func startPair(t *testing.T) (s *servers.Store, primary, standby string) {
	s = servers.Need(t, servers.Postgres, servers.Options{Nodes: 2})
	return s, s.URLVia(s.Nodes[0].Addr), s.URLVia(s.Nodes[1].Addr)
}

// pastExpiry is long enough for a waiter to see that a short claim is no longer renewed.
const pastExpiry = shortTTL + time.Second

func TestAURLWithBothHostsFollowsSwitchovers(t *testing.T) {
	t.Parallel()
	s, _, _ := startPair(t)
	a, b := storetest.Open(t, s.URL()), storetest.Open(t, s.URL())
	for range 2 {
		held, waiter := storetest.Lock(t, a, "x"), storetest.Begin(t, b, "x")
		storetest.Queue(t, a, "x", 1)
		_, err := s.SwitchOver(t.Context())
		storetest.Must(t, err)
		storetest.Busy(t, storetest.Open(t, s.URL()), "x")
		storetest.Must(t, a.Unlock(t.Context(), held))
		next := waiter()
		if next.Token() <= held.Token() {
			t.Errorf("token %d came after %d", next.Token(), held.Token())
		}
		storetest.Must(t, b.Unlock(t.Context(), next))
	}
}

func TestAStandbyThatLagsDecidesNothing(t *testing.T) {
	t.Parallel()
	s, primary, standby := startPair(t)
	route := relayTo(t, s.Nodes[0])
	a, b := storetest.Open(t, primary), storetest.Open(t, s.URLVia(route.Addr()))
	held, waiter := storetest.Lock(t, a, "x", short), beginLock(t, b, "x")
	storetest.Queue(t, a, "x", 1)
	operate(t, primary).await(1, "pg_stat_replication WHERE replay_lsn >= pg_current_wal_lsn()")
	operate(t, standby).exec("SELECT pg_wal_replay_pause()")
	route.Retarget(s.Nodes[1].Addr)
	route.Reset()

	storetest.Queue(t, b, "x", 1) // it may still be looked at
	staysQueued(t, waiter, pastExpiry)
	explains(t, tryLock(t, b, "y"), anylock.ErrUnavailable, "read-only")

	route.Retarget(s.Nodes[0].Addr)
	storetest.Must(t, a.Unlock(t.Context(), held))
	storetest.Must(t, <-waiter)
}

// The old primary is made read-only and keeps its connections, so nothing tells a client to move.
func TestAUsersPoolLeavesADemotedPrimary(t *testing.T) {
	t.Parallel()
	s, primary, standby := startPair(t)
	route := relayTo(t, s.Nodes[0])
	open := func() *anylock.Client {
		pool := newPool(t, s.URLVia(route.Addr())+"?pool_max_conns=4")
		occupy(t, pool)()
		return storetest.Over(t, postgres.New(pool))()
	}
	a, b, reader := open(), open(), open()
	held, waiter := storetest.Lock(t, a, "x", anylock.WithTTL(2*shortTTL)), beginLock(t, b, "x")
	storetest.Queue(t, a, "x", 1)

	storetest.Must(t, reconfigure(t.Context(), primary, "default_transaction_read_only", "on"))
	operate(t, primary).await(1, "pg_stat_replication WHERE flush_lsn >= pg_current_wal_lsn()")
	operate(t, standby).exec("SELECT pg_promote()")
	route.Retarget(s.Nodes[1].Addr)

	staysQueued(t, waiter, held.TTL()+time.Second)
	storetest.Queue(t, reader, "x", 1)
	storetest.Must(t, a.Unlock(t.Context(), held))
	storetest.Must(t, <-waiter)
}

func TestAPrimaryWithoutItsSynchronousStandbyGrantsNothing(t *testing.T) {
	t.Parallel()
	s, primary, standby := startPair(t)
	storetest.Must(t, reconfigure(t.Context(), primary, "synchronous_standby_names", "*"))
	operate(t, primary).await(1, "pg_stat_replication WHERE sync_state = 'sync'")
	route := relayTo(t, s.Nodes[0])
	a, b := storetest.Open(t, s.URLVia(route.Addr())), storetest.Open(t, primary, anylock.WithTimeout(time.Second))
	storetest.Lock(t, a, "x", short)
	waiter := beginLock(t, b, "x")
	storetest.Queue(t, a, "x", 1)

	// The holder moves to the new primary, and the waiter stays on the old.
	route.Retarget(s.Nodes[1].Addr)
	route.Reset()
	operate(t, standby).exec("SELECT pg_promote()")
	staysQueued(t, waiter, pastExpiry)
}
