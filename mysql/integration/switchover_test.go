package integration

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/mysql"
)

func TestSwitchover(t *testing.T) {
	eachKind(t, servers.Options{Nodes: 2}, func(t *testing.T, s *servers.Store) {
		admin := direct(t, s, "multiStatements=true")
		exec(t, admin, "CREATE USER least IDENTIFIED BY 'secret'; GRANT SELECT, INSERT, UPDATE, DELETE ON anylock.* TO least")
		exec(t, admin, mysql.Schema())
		storetest.Must(t, s.Settle(t.Context()))
		t.Run("there", func(t *testing.T) { testSwitchover(t, s, "there") })
		t.Run("and back, with statements in the binary log", func(t *testing.T) {
			for _, n := range s.Nodes {
				// MySQL does not change the format of a running replica.
				exec(t, poolAt(t, s, n.Addr, "multiStatements=true"), "STOP REPLICA; SET GLOBAL binlog_format = STATEMENT")
			}
			exec(t, admin, "START REPLICA")
			testSwitchover(t, s, "back")
		})
	})
}

// A stranded set of clients has its connections on the old primary after a switchover.
type stranded struct {
	name                   string
	holder, waiter, reader *anylock.Client
	held                   *anylock.Lease
	granted                chan *anylock.Lease
}

// testSwitchover takes the old primary out of replication, as for maintenance, so that
// its rows stand still and expire.
func testSwitchover(t *testing.T, s *servers.Store, namespace string) {
	const ttl = 5 * time.Second
	ctx := t.Context()
	addr, switchover := storetest.Endpoint(t, s)
	primary, err := s.Leader(ctx)
	storetest.Must(t, err)
	old := poolAt(t, s, primary.Addr, "")

	options := []anylock.ClientOption{anylock.WithNamespace(namespace), anylock.WithTimeout(20 * time.Second)}
	var sets []*stranded
	for name, open := range map[string]func() *anylock.Client{
		"all rights":   func() *anylock.Client { return storetest.Open(t, s.URLVia(addr), options...) },
		"least rights": func() *anylock.Client { return storetest.Open(t, "mysql://least:secret@"+addr+"/anylock", options...) },
		"all rights, own pool": func() *anylock.Client {
			return storetest.Over(t, mysql.New(poolAt(t, s, addr, "")))(options...)
		},
		"least rights, own pool": func() *anylock.Client {
			db := poolAt(t, s, addr, "", asLeast)
			db.SetMaxOpenConns(4)
			return storetest.Over(t, mysql.New(db))(options...)
		},
	} {
		set := &stranded{name: name, holder: open(), waiter: open(), reader: open(), granted: make(chan *anylock.Lease, 1)}
		set.held = storetest.Lock(t, set.holder, name, anylock.WithTTL(ttl))
		go func() {
			lease, _ := set.waiter.Lock(storetest.Within(t), name, anylock.WithTTL(time.Minute))
			set.granted <- lease // Unlock reports a nil one
		}()
		storetest.Queue(t, set.reader, name, 1)
		sets = append(sets, set)
	}

	storetest.Must(t, switchover.Inject(ctx))
	exec(t, old, "STOP REPLICA")
	const checksum = "SELECT CONCAT(COUNT(*), ' rows, whose expiry adds up to ', SUM(expires_us)) FROM anylock_claims"
	before := ask[string](t, old, checksum)
	fresh := storetest.Open(t, s.URLVia(addr), options...)
	_, _, err = fresh.Once(ctx, "k", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
	storetest.Must(t, err)
	time.Sleep(ttl + time.Second)

	for _, set := range sets {
		t.Run(set.name, func(t *testing.T) {
			if storetest.Must(t, set.held.Err()); len(set.granted) > 0 {
				t.Fatal("the waiter did not wait for the holder")
			}
			_, _, err := set.reader.Once(ctx, "k", time.Hour, func(context.Context) ([]byte, error) { return nil, errors.New("it ran again") })
			storetest.Must(t, err)
			storetest.Queue(t, set.reader, set.name, 1)
			storetest.Must(t, set.holder.Unlock(ctx, set.held))
			storetest.Must(t, set.waiter.Unlock(ctx, <-set.granted))
		})
	}
	if after := ask[string](t, old, checksum); after != before {
		t.Fatalf("the old primary was written to: it had %s, and has %s", before, after)
	}
	exec(t, old, "START REPLICA")
	storetest.Must(t, s.Settle(storetest.Within(t)))
}
