package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/mysql"
)

// TestLimitedServers has servers without TLS, whose one tablespace cannot grow far.
func TestLimitedServers(t *testing.T) {
	capped := []string{"--innodb-file-per-table=OFF", "--innodb-data-file-path=ibdata1:12M:autoextend:max:20M"}
	eachKind(t, servers.Options{Settings: capped}, func(t *testing.T, s *servers.Store) {
		t.Run("LAST_INSERT_ID lags", func(t *testing.T) { testLaggingInsertID(t, s) })
		if s.Kind == servers.MySQL { // MariaDB 10 keeps its undo log there too, so it can change no row
			t.Run("the tablespace is full", func(t *testing.T) { testFullTablespace(t, s) })
		}
	})
}

// laggingInsertID keeps LAST_INSERT_ID() from seeing what its own statement has set, as
// TiDB and Vitess do. The replacement is as long as the call, so packets keep their size.
type laggingInsertID struct{ net.Conn }

func (c laggingInsertID) Write(p []byte) (int, error) {
	return c.Conn.Write(bytes.ReplaceAll(p, []byte("LAST_INSERT_ID()"), []byte("0000000000000001")))
}

func testLaggingInsertID(t *testing.T, s *servers.Store) {
	lagging := poolAt(t, s, s.Nodes[0].Addr, "", func(config *gomysql.Config) {
		config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return laggingInsertID{conn}, err
		}
	})
	storetest.Contract(t, mysql.New(lagging))

	namespace := anylock.WithNamespace("lagging")
	clients := []*anylock.Client{storetest.Open(t, s.URL(), namespace)}
	for range 2 {
		clients = append(clients, storetest.Over(t, mysql.New(lagging))(namespace, anylock.WithTimeout(20*time.Second)))
	}
	// Many names at once make batches that span the counters.
	var wg sync.WaitGroup
	for n := range 12 {
		var mu sync.Mutex
		var last int64
		for _, c := range clients {
			wg.Go(func() {
				for range 5 {
					lease, err := c.Lock(storetest.Within(t), fmt.Sprint(n))
					if err != nil || !mu.TryLock() {
						t.Errorf("two holders, or the error %v", err)
						return
					}
					if lease.Token() <= last {
						t.Errorf("token %d came after %d", lease.Token(), last)
					}
					last = lease.Token()
					time.Sleep(5 * time.Millisecond)
					mu.Unlock()
					if err := c.Unlock(t.Context(), lease); err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	wg.Wait()
}

func testFullTablespace(t *testing.T, s *servers.Store) {
	c := storetest.Open(t, s.URL(), anylock.WithDefaultTTL(3*time.Second))
	held := storetest.Lock(t, c, "x")
	admin := direct(t, s, "")
	exec(t, admin, "CREATE TABLE filler (id INT PRIMARY KEY AUTO_INCREMENT, data LONGBLOB)")
	for _, size := range []int{1 << 20, 1 << 15} {
		for err := error(nil); err == nil; {
			_, err = admin.Exec(fmt.Sprintf("INSERT INTO filler (data) VALUES (REPEAT('x', %d))", size))
		}
	}
	var err error
	for i := 0; err == nil; i++ { // until the table's own pages are full too
		_, err = c.TryLock(t.Context(), fmt.Sprint(i), anylock.WithValue(make([]byte, 4096)))
	}
	says(t, err, anylock.ErrUnavailable, "is full")
	time.Sleep(held.TTL())
	storetest.Must(t, errors.Join(held.Err(), c.Unlock(t.Context(), held)))
}
