package raft

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dial"
)

// A connection starts with one line: callGreeting, or raftGreeting and the ID of the
// node that is wanted. The node agrees with an empty line.
const (
	callGreeting = "anylock 1 call"
	raftGreeting = "anylock 1 raft "
	// ioTimeout bounds a greeting, and each write.
	ioTimeout = 5 * time.Second
	// dialTimeout is short, since a node that is frozen must leave time to try another.
	dialTimeout = time.Second
)

// A request and its reply have their fields exported for net/rpc.
type request struct {
	Command   command
	Timeout   time.Duration
	Forwarded bool
}

type reply struct {
	// Refused says that nothing was done, as there is no leader to be had here.
	Refused bool
	// Unwritable says that the node which gives Err cannot write to its folder.
	Unwritable bool
	Invalid    bool // the request is wrong
	Err        string
	Answers    []answer
	Names      []string
	Pages      int64 // of which Names are one
	Members    []Member
	Hello      hello
}

// An envelope has no name, since net/rpc takes no named type that is unexported.
type envelope = struct {
	Request request
	Reply   reply
}

type answer struct {
	State   backend.State
	Seq     int64
	OK      bool
	Entries []backend.Entry
	Result  []byte
	// A node of the first release leaves these out.
	Order    int64
	NoResult bool
	Left     time.Duration // of Result
}

// errUnsent marks a failure after which a request can be sent again.
var errUnsent = errors.New("no leader can be reached")

type client struct {
	*rpc.Client
	socket net.Conn
}

// A tlsSource is backend.URL.TLSFor.
type tlsSource = func(address string) *tls.Config

// A network has the connections of a node or a client.
type network struct {
	sockets *dial.Group
	tlsFor  tlsSource

	dials singleflight.Group // by address

	mu      sync.Mutex
	clients map[string]*client // by address
}

func newNetwork(tlsFor tlsSource, dialer dial.Func) *network {
	if dialer == nil {
		dialer = new(net.Dialer).DialContext
	}
	return &network{sockets: dial.New(dialer), tlsFor: tlsFor, clients: map[string]*client{}}
}

func (w *network) greet(ctx context.Context, address, greeting string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, ioTimeout)
	defer cancel()
	raw, err := w.sockets.Dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	stop, conn := context.AfterFunc(ctx, func() { _ = raw.Close() }), raw
	if config := w.tlsFor(address); config != nil {
		conn = tls.Client(raw, config)
	}
	var line string
	if _, err = fmt.Fprintln(conn, greeting); err == nil {
		line, err = readLine(conn)
	}
	if err == nil && line != "" {
		err = errors.New("it is not the node that is wanted")
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("greeting %s: %w", address, err)
	}
	return conn, nil
}

// readLine can buffer, since nothing follows a line until that has been answered.
func readLine(conn net.Conn) (string, error) {
	line, err := bufio.NewReaderSize(conn, 128).ReadSlice('\n')
	return strings.TrimSuffix(string(line), "\n"), err
}

// A promptConn cannot be stuck in a write for long.
type promptConn struct{ net.Conn }

func (c promptConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(ioTimeout))
	n, err := c.Conn.Write(p)
	if err != nil {
		_ = c.Close() // part of a message may have been written
	}
	return n, err
}

// client returns the connection to a node. Calls that find none share one dial, or
// else every waiter would open a connection of its own after an outage.
func (w *network) client(ctx context.Context, address string) (*client, error) {
	if known := w.known(address); known != nil {
		return known, nil
	}
	select {
	case dialed := <-w.dials.DoChan(address, func() (any, error) { return w.connect(address) }):
		return dialed.Val.(*client), dialed.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (w *network) known(address string) *client {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.clients[address]
}

func (w *network) connect(address string) (*client, error) {
	if known := w.known(address); known != nil { // another dial has just ended
		return known, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	conn, err := w.greet(ctx, address, callGreeting)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.clients[address] = &client{rpc.NewClient(promptConn{conn}), conn}
	return w.clients[address], nil
}

func (w *network) drop(address string, client *client) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.clients[address] == client {
		delete(w.clients, address)
		// Other calls may still get their answers on it. The client's own Close would
		// give them rpc.ErrShutdown, as if they had not been sent.
		time.AfterFunc(ioTimeout, func() { _ = client.socket.Close() })
	}
}

// call sends a request to a node.
func (w *network) call(ctx context.Context, address string, req request) (*reply, error) {
	client, err := w.client(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnsent, err)
	}
	deadline, _ := ctx.Deadline()
	req.Timeout = time.Until(deadline)
	var back envelope
	done := make(chan error, 1)
	go func() { done <- client.Call("Node.Handle", &envelope{Request: req}, &back) }()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err == nil {
		return &back.Reply, nil
	}
	if !errors.Is(err, context.Canceled) {
		w.drop(address, client)
	}
	if errors.Is(err, rpc.ErrShutdown) { // the connection had already broken
		err = fmt.Errorf("%w: %w", errUnsent, err)
	}
	return nil, err
}
