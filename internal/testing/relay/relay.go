// Package relay is a TCP proxy on loopback that misbehaves on demand.
package relay

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A Relay forwards connections to one address.
type Relay struct {
	listener net.Listener
	running  sync.WaitGroup

	mu       sync.Mutex
	changed  *sync.Cond
	target   string
	links    map[*link]struct{}
	closed   bool
	silent   bool
	deaf     bool
	refuse   bool
	delay    time.Duration
	sent     int
	received int
	accepted int

	stallSize, stallPercent int // see Stall
	stalled                 bool
	hangNext                *atomic.Bool // see HangOne
}

// A link is a client's connection and the relay's own to the server.
type link struct {
	client, server net.Conn
	spoiled        bool // a reply was dropped
	detained       bool
	held           []byte // the requests of a detained link
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

// Start returns a Relay to target.
func Start(target string) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{listener: listener, target: target, links: map[*link]struct{}{}}
	r.changed = sync.NewCond(&r.mu)
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.serve(client) })
		}
	})
	return r, nil
}

// Addr is where clients connect.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

func (r *Relay) set(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.changed.Broadcast()
}

// Retarget sends new connections to another address and leaves the open ones where
// they are, as a change in DNS would.
func (r *Relay) Retarget(target string) { r.set(func() { r.target = target }) }

// Silence holds back all traffic until Heal, as a broken route would.
func (r *Relay) Silence() { r.set(func() { r.silent = true }) }

// DropReplies lets requests through and discards what the server answers.
func (r *Relay) DropReplies() { r.set(func() { r.deaf = true }) }

// Delay holds each piece of traffic back for d. As on a long link, later pieces follow meanwhile.
func (r *Relay) Delay(d time.Duration) { r.set(func() { r.delay = d }) }

// Stall lets through only the first percent of each piece of a request that has at least
// size bytes. The rest follows at Heal, and until then the server's connection stays open.
func (r *Relay) Stall(size, percent int) {
	r.set(func() { r.stallSize, r.stallPercent = size, percent })
}

// Stalled says whether Stall has held back part of a request.
func (r *Relay) Stalled() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stalled
}

// Refuse resets all connections, and new ones until Heal.
func (r *Relay) Refuse() {
	r.set(func() { r.refuse = true })
	r.Reset()
}

// Reset breaks the connections that are open now.
func (r *Relay) Reset() {
	r.set(func() {
		for l := range r.links {
			l.close()
		}
	})
}

// Heal ends Silence, DropReplies, Delay, Stall and Refuse. It breaks the connections that
// have lost data.
func (r *Relay) Heal() {
	r.set(func() {
		r.silent, r.deaf, r.refuse, r.delay, r.stallSize = false, false, false, 0, 0
		for l := range r.links {
			if l.spoiled {
				l.close()
			}
		}
	})
}

// Detain keeps what clients send from now on over the connections that are open.
// cut then breaks those for the clients alone, and deliver gives the server what
// was kept.
func (r *Relay) Detain() (cut, deliver func()) {
	var links []*link
	r.set(func() {
		for l := range r.links {
			l.detained, links = true, append(links, l)
		}
	})
	cut = func() {
		for _, l := range links {
			_ = l.client.Close()
		}
	}
	deliver = func() {
		r.set(func() {
			for _, l := range links {
				_, _ = l.server.Write(l.held)
				_ = l.server.SetReadDeadline(time.Now().Add(time.Second)) // time to act on it
			}
		})
	}
	return cut, deliver
}

// HangOne drops all further traffic of the next connection that sends a request through any of the
// relays, as a firewall that has forgotten it would.
func HangOne(relays ...*Relay) {
	next := new(atomic.Bool)
	next.Store(true)
	for _, r := range relays {
		r.set(func() { r.hangNext = next })
	}
}

// Connections returns how many are open.
func (r *Relay) Connections() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.links)
}

// Accepted returns how many connections clients have made.
func (r *Relay) Accepted() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.accepted
}

// Requests returns how many pieces of traffic clients have sent. A batch or a
// pipeline is mostly one.
func (r *Relay) Requests() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sent
}

// BytesReceived returns how many bytes the server has sent to clients.
func (r *Relay) BytesReceived() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.received
}

// Close breaks all connections, and waits for the relay's goroutines.
func (r *Relay) Close() {
	_ = r.listener.Close()
	r.set(func() { r.closed = true })
	r.Reset()
	r.running.Wait()
}

func (r *Relay) serve(client net.Conn) {
	r.mu.Lock()
	target := r.target
	r.accepted++
	r.mu.Unlock()
	server, err := net.DialTimeout("tcp", target, time.Second)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	r.set(func() {
		if r.links[l] = struct{}{}; r.closed || r.refuse {
			l.close()
		}
	})
	var pumps sync.WaitGroup
	pumps.Go(func() { r.pump(l, client, server) })
	r.pump(l, server, client)
	pumps.Wait()
	r.set(func() { delete(r.links, l) })
}

func (r *Relay) pump(l *link, from, to net.Conn) {
	buffer := make([]byte, 32<<10)
	line := delayLine{deliver: func(data []byte) { r.forward(to, data, from == l.client) }}
	for {
		n, err := from.Read(buffer)
		pass, detained, delay := r.admit(l, from == l.client, buffer[:n])
		if pass && n > 0 {
			line.send(buffer[:n], delay)
		}
		if err != nil {
			line.drain()
			time.Sleep(delay)
			if !detained || from == l.server {
				l.close()
			}
			return
		}
	}
}

// forward ignores errors, since a broken connection shows in the other pump's read.
func (r *Relay) forward(to net.Conn, data []byte, request bool) {
	r.mu.Lock()
	stalls, part := request && r.stallSize > 0 && len(data) >= r.stallSize, len(data)*r.stallPercent/100
	r.mu.Unlock()
	if stalls {
		_, _ = to.Write(data[:part])
		data = data[part:]
		r.set(func() {
			for r.stalled = true; r.stallSize > 0 && !r.closed; {
				r.changed.Wait()
			}
		})
	}
	_, _ = to.Write(data)
}

func (r *Relay) admit(l *link, request bool, data []byte) (pass, detained bool, delay time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.silent && !r.closed {
		r.changed.Wait()
	}
	if !request {
		r.received += len(data)
	} else if len(data) > 0 {
		r.sent++
		if r.hangNext != nil && r.hangNext.Swap(false) {
			l.detained, l.spoiled = true, true
		}
	}
	switch {
	case l.detained && request:
		l.held = append(l.held, data...)
	case !request && (r.deaf || l.spoiled):
		l.spoiled = true
	default:
		pass = true
	}
	return pass, l.detained, r.delay
}
