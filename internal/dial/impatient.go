package dial

import (
	"context"
	"fmt"
	"net"
	"time"
)

// Impatient returns a Func for a client library that tries one host after another, and would spend
// a request's whole time on one that is silent. A host has limit to accept a connection, and limit
// again to send its first byte. silent is told of one that does not, unless it is nil.
func Impatient(dial Func, limit time.Duration, silent func(address string)) Func {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		giveUp := func() error {
			if silent != nil {
				silent(address)
			}
			return fmt.Errorf("%s gave no answer in %v", address, limit.Round(time.Millisecond))
		}
		limited, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		start := time.Now()
		conn, err := dial(limited, network, address)
		if err != nil && time.Since(start) >= limit {
			err = giveUp()
		}
		if err != nil {
			return nil, err
		}
		return &unproven{Conn: conn, limit: limit, giveUp: giveUp}, nil
	}
}

// An unproven connection is closed if its first Read takes too long.
type unproven struct {
	net.Conn
	limit  time.Duration
	giveUp func() error // nil once it has been read from
}

func (c *unproven) Read(p []byte) (int, error) {
	giveUp := c.giveUp
	if giveUp == nil {
		return c.Conn.Read(p)
	}
	c.giveUp = nil
	timer := time.AfterFunc(c.limit, func() { _ = c.Close() })
	n, err := c.Conn.Read(p)
	if !timer.Stop() {
		return 0, giveUp()
	}
	return n, err
}
