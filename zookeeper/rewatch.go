package zookeeper

import (
	"net"
	"sync/atomic"
	"time"
)

// maxRewatchWait keeps a connection alive if go-zookeeper has dropped a watch without saying so.
const maxRewatchWait = time.Second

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

func (c *rewatchingConn) Write(p []byte) (int, error) {
	if c.greeted {
		switch opCode(p) {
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
		c.awaitRewatch()
	}
	return n, err
}

// awaitRewatch does not wait if there is no watch to restore, since no request is then sent.
func (c *rewatchingConn) awaitRewatch() {
	for end := time.Now().Add(maxRewatchWait); !c.open.Load() && c.link.unfiredWatches.Load() > 0 && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
	c.open.Store(true)
}

func (c *rewatchingConn) Close() error {
	c.open.Store(true)
	return c.Conn.Close()
}
