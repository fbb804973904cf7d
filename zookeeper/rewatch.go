package zookeeper

import (
	"encoding/binary"
	"net"
	"sync/atomic"
	"time"
)

// The operation codes of ZooKeeper's protocol that a rewatchingConn tells apart.
const opSetAuth, opSetWatches = 100, 101

// A rewatchingConn holds back replies until go-zookeeper has asked a new server for its watches.
// That request names the last zxid seen, which go-zookeeper reads with no lock while replies
// advance it. Besides being a data race, that lets a watch miss a change made between connections.
type rewatchingConn struct {
	net.Conn
	link    *link
	greeted bool        // the handshake has been written
	asked   atomic.Bool // a request whose reply has a zxid has been written
	open    atomic.Bool // replies pass from now on
}

// Write is given one whole packet: its length, its ID and its operation code come first.
func (c *rewatchingConn) Write(p []byte) (int, error) {
	if c.greeted {
		switch binary.BigEndian.Uint32(p[8:]) {
		case opSetAuth: // nothing else is sent until this has its reply
		case opSetWatches:
			c.open.Store(true)
		default:
			c.asked.Store(true)
		}
	}
	c.greeted = true
	return c.Conn.Write(p)
}

func (c *rewatchingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == nil && c.asked.Load() {
		// With no watch to restore, or on its way out, go-zookeeper sends no such request.
		for !c.open.Load() && c.link.unfiredWatches.Load() > 0 && c.link.ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		c.open.Store(true)
	}
	return n, err
}

func (c *rewatchingConn) Close() error {
	c.open.Store(true)
	return c.Conn.Close()
}
