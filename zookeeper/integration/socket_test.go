package integration

import (
	"context"
	"encoding/binary"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/zookeeper"
)

// wrapping returns a dialer whose connections pass through wrap.
func wrapping(wrap func(net.Conn) net.Conn) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return wrap(conn), err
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
		Dial: wrapping(func(c net.Conn) net.Conn { return loginBreakingConn{c, &breaks} })}))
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
