package integration

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/postgres"
)

func startPooler(t *testing.T, o servers.Options) (pooler, server *servers.Store) {
	server = start(t)
	o.Upstream = server.Nodes[0].Addr
	return servers.Need(t, servers.PgBouncer, o), server
}

func TestAPoolersRefusalsAreFinal(t *testing.T) {
	t.Parallel()
	pooler, _ := startPooler(t, servers.Options{Auth: true})
	storetest.Open(t, pooler.URL())
	_ = storetest.Refused(t, storetest.As(pooler, pooler.User, "mistaken"), anylock.ErrDenied, "mistaken")
	_ = storetest.Refused(t, storetest.As(pooler, "nobody", "mistaken"), anylock.ErrDenied, "mistaken")
	_ = storetest.Refused(t, strings.TrimSuffix(pooler.URL(), "postgres")+"missing", anylock.ErrInvalid, pooler.Password)
}

func TestNoListenIsLeftInATransactionPooler(t *testing.T) {
	t.Parallel()
	pooler, _ := startPooler(t, servers.Options{Settings: []string{"default_pool_size = 1"}})
	a, b := storetest.Open(t, pooler.URL()), storetest.Open(t, pooler.URL())
	storetest.Lock(t, a, "x")
	_, err := b.TryLockTimeout(t.Context(), "x", time.Second)
	storetest.Is(t, err, anylock.ErrLocked)
	storetest.Must(t, b.Close())
	if n := operate(t, pooler.URL()).count("pg_listening_channels()"); n > 0 {
		t.Errorf("another program's session listens on %d channels", n)
	}
}

func TestAWaiterListensThroughASessionPooler(t *testing.T) {
	t.Parallel()
	pooler, server := startPooler(t, servers.Options{Settings: []string{"pool_mode = session"}})
	a, b := storetest.Open(t, pooler.URL()), storetest.Open(t, pooler.URL())
	held, waiter := storetest.Lock(t, a, "x"), storetest.Begin(t, b, "x")
	operate(t, server.URL()).await(1, "pg_stat_activity WHERE query LIKE 'LISTEN %'")
	storetest.Must(t, a.Unlock(t.Context(), held))
	waiter()
}

// A session pooler accepts more connections than it has sessions, and keeps them waiting.
func TestAPoolThatHasAllOfAPoolersSessionsStillRenews(t *testing.T) {
	t.Parallel()
	pooler, _ := startPooler(t, servers.Options{Settings: []string{"pool_mode = session", "default_pool_size = 1"}})
	c := storetest.Over(t, postgres.New(newPool(t, pooler.URL()+"?pool_max_conns=1")))()
	held := storetest.Lock(t, c, "x", short)
	time.Sleep(2 * shortTTL)
	storetest.Must(t, c.Unlock(t.Context(), held))
}

// PgBouncer 1.18 exits if the connection of a cancel request is closed early, as Close would do.
func TestARequestThatIsGivenUpSendsNoCancelRequest(t *testing.T) {
	t.Parallel()
	s := start(t)
	link := relayTo(t, s.Nodes[0])
	options := dsn.Options{Settings: backend.Settings{TTL: time.Minute, Timeout: time.Minute}}
	target, err := dsn.Parse(s.URLVia(link.Addr()), &options)
	storetest.Must(t, err)
	store, err := target.Driver.Open(target.URL)
	storetest.Must(t, err)
	conn, err := store.Connect(options.Settings)
	storetest.Must(t, err)
	defer conn.Close(t.Context())
	storetest.Must(t, conn.Ping(storetest.Within(t)))

	before := link.Accepted()
	link.DropReplies()
	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	storetest.Is(t, conn.Ping(brief), context.DeadlineExceeded)
	time.Sleep(500 * time.Millisecond)
	if n := link.Accepted() - before; n > 0 {
		t.Errorf("the client made %d more connections", n)
	}
}
