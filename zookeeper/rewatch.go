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
			return c.writeLogin(p)
		case opSetWatches:
			c.open.Store(true)
		default:
			c.asked.Store(true)
		}
	}
	c.greeted = true
	return c.Conn.Write(p)
}

// writeLogin lets a failure show in the next Read. If it showed here, go-zookeeper would answer
// the request twice, on a channel with room for one answer, and never reconnect.
func (c *rewatchingConn) writeLogin(p []byte) (int, error) {
	if _, err := c.Conn.Write(p); err != nil {
		_ = c.Close()
	}
	return len(p), nil
}

func (c *rewatchingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == nil && c.asked.Load() {
		c.awaitRewatch()
	}
	return n, err
}

// awaitRewatch does not wait if there is no watch to restore, since no request is then sent. Its
// wait is limited because the count can include the watches of a link that has been replaced.
func (c *rewatchingConn) awaitRewatch() {
	for waited := 0; waited < 1000 && !c.open.Load() && c.link.unfiredWatches.Load() > 0; waited++ {
		time.Sleep(time.Millisecond)
	}
	c.open.Store(true)
}

func (c *rewatchingConn) Close() error {
	c.open.Store(true)
	return c.Conn.Close()
}
