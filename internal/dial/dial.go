// Package dial keeps track of connections, so that closing a client can break
// those that its library is stuck on.
package dial

import (
	"context"
	"net"
)

// Func makes a connection, as net.Dialer.DialContext does.
type Func = func(ctx context.Context, network, address string) (net.Conn, error)

// A Group is a set of connections.
type Group struct {
	dial   Func
	ctx    context.Context
	cancel context.CancelFunc
}

// New returns an empty Group.
func New(dial Func) *Group {
	g := &Group{dial: dial}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Dial makes a connection in the group.
func (g *Group) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if g.ctx.Err() != nil {
		return nil, net.ErrClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(g.ctx, cancel)()
	conn, err := g.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return g.Add(conn), nil
}

// Add puts a connection in the group.
func (g *Group) Add(conn net.Conn) net.Conn {
	return &member{conn, context.AfterFunc(g.ctx, func() { _ = conn.Close() })}
}

// Close closes the group's connections, now and to come.
func (g *Group) Close() { g.cancel() }

type member struct {
	net.Conn
	leave func() bool
}

func (m *member) Close() error {
	m.leave()
	return m.Conn.Close()
}
