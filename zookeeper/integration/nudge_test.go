package integration

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/zookeeper"
)

// An overlookingConn does on demand what a server does by a rare race: it leaves requests
// waiting until another arrives.
type overlookingConn struct {
	net.Conn
	overlook *atomic.Int32 // how many more
	waiting  []byte
}

func (c *overlookingConn) Write(p []byte) (int, error) {
	c.waiting = append(c.waiting, p...)
	if c.overlook.Add(-1) >= 0 {
		return len(p), nil
	}
	_, err := c.Conn.Write(c.waiting)
	c.waiting = nil
	return len(p), err
}

func testOverlookedRequest(t *testing.T, addr string) {
	var overlook atomic.Int32
	open := storetest.Over(t, zookeeper.New(zookeeper.Config{Servers: []string{addr},
		Dial: wrapping(func(c net.Conn) net.Conn { return &overlookingConn{Conn: c, overlook: &overlook} })}))
	client := open(anylock.WithDefaultTTL(40*time.Second), anylock.WithTimeout(5*time.Second)) // the first ping is after 13 s
	for n := range int32(3) {
		storetest.Must(t, client.Ping(t.Context()))
		overlook.Store(1 + n) // the nudge can be overlooked too
		storetest.Must(t, client.Ping(t.Context()))
	}
}
