package servers

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

const (
	probeTimeout  = 3 * time.Second
	probeInterval = 25 * time.Millisecond
)

// probe returns nil if a condition holds, and otherwise why not.
type probe func(context.Context) error

// poll repeats the probe until it passes.
func poll(ctx context.Context, p probe) error {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	var last error
	for {
		attempt, cancel := context.WithTimeout(ctx, probeTimeout)
		err := p(attempt)
		cancel()
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil { // A probe that was cut short says nothing of the cause.
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w; last probe: %w", context.Cause(ctx), last)
		case <-time.After(probeInterval):
		}
	}
}

func listening(addr string) probe {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// reply is a server's answer to a probe.
type reply struct {
	text string
	err  error
}

// has returns nil if there is an answer and it contains every part.
func (r reply) has(parts ...string) error {
	if r.err != nil {
		return r.err
	}
	for _, part := range parts {
		if !strings.Contains(r.text, part) {
			return fmt.Errorf("no %q in the reply %.200q", part, r.text)
		}
	}
	return nil
}

// dial connects as a client would. The connection ends with the context's
// deadline, or after probeTimeout if that is sooner.
func (n *Node) dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", n.Addr)
	if err != nil {
		return nil, err
	}
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline) // fails only on a closed connection
	if n.store.clientTLS != nil {
		return tls.Client(conn, n.store.clientTLS), nil
	}
	return conn, nil
}

// baseURL is where an HTTP server answers its clients.
func (n *Node) baseURL() string {
	if n.store.options.TLS {
		return "https://" + n.Addr
	}
	return "http://" + n.Addr
}

// request makes an HTTP request. Any status but 200 or 201 is an error.
func (n *Node) request(ctx context.Context, method, path, body string, header http.Header) reply {
	req, err := http.NewRequestWithContext(ctx, method, n.baseURL()+path, strings.NewReader(body))
	if err != nil {
		return reply{err: err}
	}
	if header != nil {
		req.Header = header
	}
	// No connection is kept, since tests count connections and goroutines.
	transport := http.Transport{TLSClientConfig: n.store.clientTLS, DisableKeepAlives: true}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return reply{err: err}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusCreated {
		err = fmt.Errorf("%s: %s: %.200s", path, resp.Status, text)
	}
	return reply{string(text), err}
}
