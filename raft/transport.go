package raft

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/anylock/anylock/internal/pace"
)

// A member's Raft address is "<ID>@<host:port>", and a node refuses connections
// that are meant for another ID. So a node that has lost its folder, and with it its
// ID, cannot vote or acknowledge in place of what it was.
type memberAddress string

func addressOf(id, address string) raft.ServerAddress { return raft.ServerAddress(id + "@" + address) }

func splitAddress(a raft.ServerAddress) (id, address string) {
	id, address, _ = strings.Cut(string(a), "@")
	return id, address
}

func (a memberAddress) Network() string { return "tcp" }
func (a memberAddress) String() string  { return string(a) }

// A port is a raft.StreamLayer that also serves calls.
type port struct {
	*network
	listener net.Listener
	self     raft.ServerAddress
	calls    *rpc.Server
	forRaft  chan net.Conn
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

func listen(config Config, tlsFor tlsSource) (*port, error) {
	listener, err := net.Listen("tcp", config.Listen)
	if err != nil {
		return nil, err
	}
	if bound, ok := listener.Addr().(*net.TCPAddr); config.TLS == nil && !config.Insecure && (!ok || !bound.IP.IsLoopback()) {
		return nil, errors.Join(fmt.Errorf("anyone who can reach %s could take any lock; give tls_ca, tls_cert and tls_key, or insecure=true", config.Listen), listener.Close())
	}
	p := &port{network: newNetwork(tlsFor, config.Dial), listener: listener, calls: rpc.NewServer(), forRaft: make(chan net.Conn)}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p, nil
}

type service struct{ node *Node }

// Handle is the one method of the protocol.
func (s service) Handle(in, out *envelope) error {
	ctx, cancel := context.WithTimeout(s.node.port.ctx, in.Request.Timeout)
	defer cancel()
	out.Reply = *s.node.handle(ctx, in.Request)
	return nil
}

func (p *port) serve(n *Node) error {
	if err := p.calls.RegisterName("Node", service{n}); err != nil {
		return err
	}
	p.running.Go(func() {
		for failures := 1; p.ctx.Err() == nil; failures++ {
			conn, err := p.listener.Accept()
			if err != nil {
				pace.Sleep(p.ctx, pace.Backoff(failures), nil)
				continue
			}
			p.running.Go(func() { p.admit(p.sockets.Add(conn)) })
		}
	})
	return nil
}

func (p *port) admit(conn net.Conn) {
	if config := p.tlsFor(""); config != nil {
		config.ClientCAs, config.ClientAuth = config.RootCAs, tls.RequireAndVerifyClientCert
		if own := config.GetClientCertificate; own != nil && config.GetCertificate == nil {
			config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own(&tls.CertificateRequestInfo{}) }
		}
		conn = tls.Server(conn, config)
	}
	_ = conn.SetDeadline(time.Now().Add(ioTimeout))
	greeting, _ := readLine(conn)
	if id, _ := splitAddress(p.self); greeting != callGreeting && greeting != raftGreeting+id {
		_, _ = fmt.Fprintln(conn, "no")
		_ = conn.Close()
		return
	}
	_, _ = fmt.Fprintln(conn) // a failure shows in the next read
	_ = conn.SetDeadline(time.Time{})
	if greeting == callGreeting {
		p.calls.ServeConn(promptConn{conn})
		return
	}
	select {
	case p.forRaft <- conn:
	case <-p.ctx.Done():
	}
}

func (p *port) Accept() (net.Conn, error) {
	select {
	case conn := <-p.forRaft:
		return conn, nil
	case <-p.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (p *port) Dial(member raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	defer cancel()
	id, address := splitAddress(member)
	return p.greet(ctx, address, raftGreeting+id)
}

func (p *port) Addr() net.Addr { return memberAddress(p.self) }

func (p *port) Close() error {
	p.cancel()
	p.sockets.Close()
	_ = p.listener.Close() // it may be closed already
	return nil
}
