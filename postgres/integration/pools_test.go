package integration

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/postgres"
)

func TestABusyPoolStarvesNoRenewalOrRelease(t *testing.T) {
	t.Parallel()
	s := start(t)
	pool := newPool(t, s.URL()+"?pool_max_conns=1")
	c := storetest.Over(t, postgres.New(pool))()
	held := storetest.Lock(t, c, "x", short)
	occupy(t, pool)
	time.Sleep(shortTTL)
	storetest.Must(t, c.Unlock(t.Context(), held))

	storetest.Must(t, c.Close())
	operate(t, s.URL()).await(2, "pg_stat_activity WHERE backend_type = 'client backend'") // the pool's and the operator's
}

func TestARoleWithOneConnectionStillRenews(t *testing.T) {
	t.Parallel()
	s := start(t)
	operate(t, s.URL()).exec("CREATE USER app CONNECTION LIMIT 1; CREATE SCHEMA AUTHORIZATION app")
	url := storetest.As(s, "app", "")
	c := storetest.Over(t, postgres.New(newPool(t, url+"?pool_max_conns=1")))()
	held := storetest.Lock(t, c, "x", short)
	time.Sleep(shortTTL)
	storetest.Must(t, c.Unlock(t.Context(), held))
	explains(t, storetest.Refused(t, url, anylock.ErrUnavailable, ""), anylock.ErrUnavailable, "too many connections")
}

func TestBlockedAcquiresStarveNoRenewal(t *testing.T) {
	t.Parallel()
	s := start(t)
	c, admin := storetest.Open(t, s.URL()), operate(t, s.URL())
	held := storetest.Lock(t, c, "x", short)
	admin.exec("BEGIN; LOCK anylock_counters")
	for i := range 24 {
		beginLock(t, c, fmt.Sprint(i))
		time.Sleep(250 * time.Millisecond) // so that each is a batch of its own
	}
	storetest.Must(t, held.Err())
	if n := admin.count(blocked); n > 10 {
		t.Errorf("%d statements wait", n)
	}
	admin.exec("COMMIT")
}

func TestBlockedReadsStarveNoRelease(t *testing.T) {
	t.Parallel()
	s := start(t)
	conn, held := storetest.Connect(t, storetest.Backend(t, s.URL()), "anylock"), storetest.Claims("x")
	storetest.Acquire(t, conn, held)
	operate(t, s.URL()).exec("BEGIN; LOCK anylock_results")
	storetest.Flood(t, 32, func(ctx context.Context, _ int) { conn.Recall(ctx, "k") })
	storetest.RenewsAndReleases(t, conn, held)
}

func TestAStatementThatWasGivenUpEnds(t *testing.T) {
	t.Parallel()
	s := start(t)
	route, admin := relayTo(t, s.Nodes[0]), operate(t, s.URL())
	c := storetest.Open(t, s.URLVia(route.Addr()), anylock.WithTimeout(shortTTL))
	admin.exec("BEGIN; LOCK anylock_counters")
	outcome := inBackground(func() error { return tryLock(t, c, "x") })
	admin.await(1, blocked)
	route.Refuse() // so the client cannot cancel it
	storetest.Is(t, <-outcome, anylock.ErrUnavailable)
	admin.await(0, blocked)
}

func TestALockedRowCostsOnlyItsOwnLease(t *testing.T) {
	t.Parallel()
	s := start(t)
	c, admin := storetest.Open(t, s.URL()), operate(t, s.URL())
	first, doomed, last := storetest.Lock(t, c, "a", short), storetest.Lock(t, c, "b", short), storetest.Lock(t, c, "c", short)
	admin.exec("BEGIN; DELETE FROM anylock_claims WHERE resource = 'b'")
	time.Sleep(shortTTL)
	storetest.Must(t, errors.Join(first.Err(), last.Err()))
	explains(t, doomed.Err(), anylock.ErrLost, "row locked")
	admin.exec("ROLLBACK")
}

func TestConnectionsThatWereClosedAreReplacedAtOnce(t *testing.T) {
	t.Parallel()
	s := start(t)
	route := relayTo(t, s.Nodes[0])
	c := storetest.Open(t, s.URLVia(route.Addr()))
	route.Reset()
	held, err := c.TryLock(t.Context(), "x")
	storetest.Must(t, err)
	route.Reset()
	storetest.Must(t, c.Unlock(t.Context(), held))
}

func TestConnectionsThatDiedSilentlyCostOneTimeout(t *testing.T) {
	t.Parallel()
	s := start(t)
	route, admin := relayTo(t, s.Nodes[0]), operate(t, s.URL())
	c := storetest.Open(t, s.URLVia(route.Addr()), anylock.WithTimeout(shortTTL))
	const connections = 4
	admin.exec("BEGIN; LOCK anylock_results")
	var pings []<-chan error
	for range connections {
		pings = append(pings, inBackground(func() error { return c.Ping(t.Context()) }))
	}
	admin.await(connections, blocked)
	admin.exec("COMMIT")
	for _, ping := range pings {
		storetest.Must(t, <-ping)
	}

	route.Detain()
	storetest.Is(t, c.Ping(t.Context()), anylock.ErrUnavailable)
	storetest.Must(t, c.Ping(t.Context()))
}

func TestAReleaseThatWasRepeatedIsNoLoss(t *testing.T) {
	t.Parallel()
	s := start(t)
	route, admin := relayTo(t, s.Nodes[0]), operate(t, s.URL())
	c := storetest.Open(t, s.URLVia(route.Addr()))
	held := storetest.Lock(t, c, "x")
	admin.exec("BEGIN; LOCK anylock_counters")
	outcome := inBackground(func() error { return c.Unlock(t.Context(), held) })
	admin.await(1, blocked)
	route.DropReplies()
	admin.exec("COMMIT")
	admin.await(0, "anylock_claims")
	time.Sleep(100 * time.Millisecond) // for the reply to be dropped
	route.Heal()
	if err := <-outcome; errors.Is(err, anylock.ErrLost) {
		t.Error(err)
	}
}

func TestAPoolWithAnIdleConnectionNeedsNoOtherBesideIt(t *testing.T) {
	t.Parallel()
	s := start(t)
	route := relayTo(t, s.Nodes[0])
	pool := newPool(t, s.URLVia(route.Addr())+"?sslmode=disable&pool_min_conns=4")
	c := storetest.Over(t, postgres.New(pool))(anylock.WithDefaultTTL(4 * shortTTL))
	held := storetest.Lock(t, c, "x")
	time.Sleep(held.TTL() / 2)
	if own := route.Accepted() - int(pool.Stat().NewConnsCount()); own > 0 {
		t.Errorf("the client opened %d connections of its own, which the role or a pooler may not have to spare", own)
	}
}

func TestAnOldRefusalFailsNoCall(t *testing.T) {
	t.Parallel()
	s := start(t)
	route := relayTo(t, s.Nodes[0])
	c := storetest.Open(t, s.URLVia(route.Addr()))
	route.Refuse()
	storetest.Is(t, c.Ping(t.Context()), anylock.ErrUnavailable)
	route.Heal()
	route.Delay(20 * time.Millisecond)
	time.Sleep(time.Second)
	var pings []<-chan error
	for range 6 {
		pings = append(pings, inBackground(func() error { return c.Ping(t.Context()) }))
	}
	for _, ping := range pings {
		storetest.Must(t, <-ping)
	}
}

func TestAServerThatRefusesIsNotFlooded(t *testing.T) {
	t.Parallel()
	storetest.PacesItsDials(t, start(t))
}
