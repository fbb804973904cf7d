package zookeeper

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/secret"
)

// A link is a zk.Conn, with the dialer and the list of hosts that it is given.
type link struct {
	ensemble         *ensemble
	handshakeTimeout time.Duration // for a server to accept a session
	callTimeout      time.Duration
	client           *zk.Conn
	ctx              context.Context
	cancel           context.CancelFunc
	timeout          atomic.Int64 // of the session, as the server set it
	reads            atomic.Int64
	muted            atomic.Bool // nothing more may reach a server
	unfiredWatches   atomic.Int32
	syncs            sync.Map // has a func() to call when the sync of a path has been written

	loggingIn sync.Mutex
	loggedIn  sync.Map // has each secret.Login that the client has been given

	// Only the client's own goroutine uses these.
	servers  []string
	turn     int
	failures int

	mu      sync.Mutex
	socket  net.Conn
	ready   chan struct{} // closed while there is a session
	downAt  time.Time     // zero while there is
	failure error         // of the last connection, or of an earlier one to the refuser
	refuser string        // the server that is up but gives no session, if any
}

func newLink(e *ensemble, s backend.Settings) (*link, error) {
	l := &link{ensemble: e, handshakeTimeout: min(s.Timeout*2/3, max(s.TTL/2, time.Second)), callTimeout: s.Timeout,
		ready: make(chan struct{}), downAt: time.Now()}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	var err error
	l.client, _, err = zk.Connect(e.Hosts, s.TTL, zk.WithHostProvider(l), zk.WithDialer(l.dial),
		zk.WithEventCallback(l.observe), zk.WithLogger(silent{}), zk.WithLogInfo(false))
	if err != nil {
		l.cancel()
		return nil, err
	}
	return l, nil
}

type silent struct{}

func (silent) Printf(string, ...any) {}

// Init, Len, Next and Connected make a zk.HostProvider that resolves names at each
// dial, and does not sleep for a second after each pass over the servers.
func (l *link) Init(servers []string) error {
	l.servers = servers
	return nil
}

func (l *link) Len() int   { return len(l.servers) }
func (l *link) Connected() { l.failures = 0 }

func (l *link) Next() (server string, pause bool) {
	if l.failures >= len(l.servers) {
		pace.Sleep(l.ctx, pace.Backoff(l.failures/len(l.servers)+2), nil)
	}
	l.failures++
	l.turn++
	// The client looks whether it has been closed only when it pauses.
	return l.servers[l.turn%len(l.servers)], l.ctx.Err() != nil
}

func (l *link) dial(network, address string, _ time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(l.ctx, l.handshakeTimeout)
	defer cancel()
	raw, err := l.ensemble.dial(ctx, network, address)
	if err != nil {
		return nil, l.fail(address, err)
	}
	l.mu.Lock()
	l.socket = raw
	l.mu.Unlock()
	conn := raw
	if config := l.ensemble.TLSFor(address); config != nil {
		secure := tls.Client(raw, config)
		conn, err = secure, secure.HandshakeContext(ctx)
	}
	if err = errors.Join(err, l.ctx.Err()); err != nil {
		_ = raw.Close()
		return nil, l.fail(address, err)
	}
	return &socket{Conn: &rewatchingConn{Conn: conn, link: l}, link: l, address: address}, nil
}

// fail notes why a connection failed. One server's refusal says more than that others
// are down, so it is kept.
func (l *link) fail(address string, err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case errors.Is(err, errNoSession):
		l.failure, l.refuser = err, address
	case l.refuser == "" || l.refuser == address:
		l.failure, l.refuser = err, ""
	}
	return err
}

// onFire calls fire when a watch that the server has set fires, or is lost with its session.
func (l *link) onFire(events <-chan zk.Event, fire func(zk.Event)) {
	l.unfiredWatches.Add(1)
	go func() {
		e := <-events
		l.unfiredWatches.Add(-1)
		fire(e)
	}()
}

// connection returns a value that changes when a connection is lost.
func (l *link) connection() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ready
}

func (l *link) observe(e zk.Event) {
	if e.Type != zk.EventSession {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch up := e.State == zk.StateHasSession; {
	case up && !l.downAt.IsZero():
		l.downAt, l.failure, l.refuser = time.Time{}, nil, ""
		close(l.ready)
	case !up && l.downAt.IsZero():
		l.downAt, l.ready = time.Now(), make(chan struct{})
	}
	if e.State == zk.StateExpired { // the client leaves that socket open
		_ = l.socket.Close()
	}
}

// await waits for a session. Servers refuse sessions during each election, so a refusal
// is given at once only when it has outlasted a call's timeout. A caller that gave up
// first would never learn the cause.
func (l *link) await(ctx context.Context) error {
	l.mu.Lock()
	ready, failure := l.ready, l.failure
	lasting := l.refuser != "" && !l.downAt.IsZero() && time.Since(l.downAt) > l.callTimeout
	l.mu.Unlock()
	if lasting {
		return failure
	}
	select {
	case <-ready:
		return ctx.Err()
	case <-l.ctx.Done():
		return zk.ErrClosing
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure != nil {
		return l.failure
	}
	return ctx.Err()
}

// outlivedSession says whether the link has been down for so long that its session must have ended.
func (l *link) outlivedSession() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	timeout := time.Duration(l.timeout.Load())
	return timeout > 0 && !l.downAt.IsZero() && time.Since(l.downAt) > 3*timeout
}

// logIn gives the client credentials, which it then sends on each connection. A session
// keeps its earlier ones too, and with them its rights to the claims that it has made.
func (l *link) logIn(login secret.Login) error {
	if _, done := l.loggedIn.Load(login); done || login.User == "" {
		return nil
	}
	l.loggingIn.Lock()
	defer l.loggingIn.Unlock()
	if _, done := l.loggedIn.Load(login); done {
		return nil
	}
	err := l.client.AddAuth("digest", []byte(login.User+":"+login.Password))
	if err == nil {
		l.loggedIn.Store(login, true)
	}
	return err
}

// hangUp makes the client move its session to the next server.
func (l *link) hangUp() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.socket != nil {
		_ = l.socket.Close()
	}
}

// disconnect is close, except that the session lasts until it times out. A zk.Conn cannot be
// stopped without asking the server to end the session, so that request is made to fail.
func (l *link) disconnect(ctx context.Context) {
	l.muted.Store(true)
	l.close(ctx)
}

// close ends the session, which removes its znodes.
func (l *link) close(ctx context.Context) {
	l.cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		l.client.Close()
	}()
	if l.client.State() == zk.StateHasSession {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	l.hangUp()
}
