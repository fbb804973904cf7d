package zookeeper_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/zookeeper"
)

// testReconnectWithWatches has replies arrive while the watches are being restored. It needs the
// race detector to show all that can go wrong.
func testReconnectWithWatches(t *testing.T, s *servers.Store) {
	link := storetest.Relay(t, s.Nodes[0].Addr)
	a, b := storetest.Open(t, s.URL()+"?ttl=40"), storetest.Open(t, s.URLVia(link.Addr())+"?ttl=40&timeout=20")
	var held []*anylock.Lease
	var waiters []func() *anylock.Lease
	for i := range 200 {
		name := fmt.Sprint("rewatched", i)
		held, waiters = append(held, storetest.Lock(t, a, name)), append(waiters, storetest.Begin(t, b, name))
	}
	storetest.Queue(t, a, "rewatched199", 1)

	ctx, stop := context.WithCancel(t.Context())
	var pinging sync.WaitGroup
	for range 4 {
		pinging.Go(func() {
			for ctx.Err() == nil {
				_ = b.Ping(ctx) // a reset fails some
			}
		})
	}
	for range 40 {
		link.Reset()
		for reconnected := storetest.Within(t); b.Ping(reconnected) != nil; {
			storetest.Must(t, reconnected.Err())
		}
	}
	stop()
	pinging.Wait()

	for i, granted := range waiters {
		storetest.Must(t, a.Unlock(t.Context(), held[i]))
		granted()
	}
}

// A loginBreakingConn breaks once, when it is given credentials to send.
type loginBreakingConn struct {
	net.Conn
	breaks *atomic.Bool
}

func (c loginBreakingConn) Write(p []byte) (int, error) {
	const opSetAuth = 100
	if binary.BigEndian.Uint32(p[8:]) == opSetAuth && c.breaks.Swap(false) {
		return 0, syscall.ECONNRESET
	}
	return c.Conn.Write(p)
}

func testBreakDuringLogin(t *testing.T, addr string) {
	link := storetest.Relay(t, addr)
	var breaks atomic.Bool
	open := storetest.Over(t, zookeeper.New(zookeeper.Config{Servers: []string{link.Addr()}, User: "a", Password: "1", Chroot: "/relogin",
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return loginBreakingConn{conn, &breaks}, err
		}}))
	c := open(anylock.WithDefaultTTL(40 * time.Second))
	held := storetest.Lock(t, c, "x")
	breaks.Store(true)
	link.Reset()
	storetest.Lock(t, c, "y")
	storetest.Must(t, c.Unlock(t.Context(), held))
	if breaks.Load() {
		t.Error("the client did not log in again")
	}
}
