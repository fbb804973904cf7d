package consul

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dial"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/secret"
)

const (
	// An agent takes 200 connections from one address, and a blocking query keeps
	// one. Waiters beyond maxWatches poll, and requests that are not urgent take turns
	// beyond maxOrdinary, so renewals and releases always have room.
	maxWatches     = 24
	maxOrdinary    = 12
	maxConnections = 40

	// Over TLS all requests share one HTTP/2 connection. It is pinged after a silence of
	// pingInterval, and closed after another, however long the client's timeout is. Both
	// together fit in half of Consul's shortest default TTL.
	pingInterval = 2 * time.Second

	// outageGap is the least time between requests while they get no answer. Each then
	// needs a new connection, and an agent that comes back must not meet a flood. The
	// client's own pacing is not enough, since one of its calls can make many requests.
	outageGap = 10 * time.Millisecond

	longestErrorText = 4096
)

// A link is the transport of a client that the driver makes.
type link struct {
	*http.Transport
	agents  dial.Rotation // empty if the address is the environment's
	token   string        // the parameter's, in place of one from the environment
	logins  secret.Cache  // A password without a user is a token.
	timeout time.Duration // the client's

	datacenter string // empty for the agent's own

	unanswered atomic.Bool         // the last request that ended got no answer
	outageTurn *semaphore.Weighted // held for the gap before a request
}

// newLink makes config use a link.
func newLink(config *api.Config, u backend.URL, timeout time.Duration) *link {
	t := config.Transport
	t.MaxIdleConnsPerHost, t.MaxConnsPerHost, t.DisableCompression = maxConnections, maxConnections, true
	t.HTTP2 = &http.HTTP2Config{SendPingTimeout: pingInterval, PingTimeout: pingInterval}
	// For such an address api.NewClient would put its own transport in place of the link.
	if socket, ok := strings.CutPrefix(config.Address, "unix://"); ok {
		config.Address, t.Proxy = "localhost", nil
		t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
	}
	connect := t.DialContext
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := connect(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return dial.Watch(conn), nil
	}
	if u.TLS != nil {
		config.Scheme, t.TLSClientConfig = "https", u.TLS.Clone() // which serves for a tunnel through a proxy
		t.DialTLSContext = dial.WithTLS(t.DialContext, func(address string) *tls.Config {
			config := u.TLSFor(address)
			config.NextProtos = []string{"h2", "http/1.1"}
			return config
		}, t.TLSHandshakeTimeout)
	}
	l := &link{Transport: t, agents: dial.Rotation{Hosts: u.Hosts}, token: u.Params["token"], logins: secret.Cache{Source: u.Login, Timeout: timeout},
		timeout: timeout, datacenter: config.Datacenter, outageTurn: semaphore.NewWeighted(1)}
	config.HttpClient = &http.Client{Transport: l}
	return l
}

// RoundTrip sends a request again if its token was refused and has been replaced. It goes on to the
// next agent if it cannot connect to one. In both cases nothing has been done.
func (l *link) RoundTrip(r *http.Request) (resp *http.Response, err error) {
	err = l.logins.Do(r.Context(), func(login secret.Login) error {
		for untried := len(l.agents.Hosts) - 1; ; untried-- {
			signed, err := l.sign(r, login)
			if err == nil {
				resp, err = l.askAgent(signed) //nolint:bodyclose // it is returned
			}
			if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "dial" || untried <= 0 || r.Context().Err() != nil {
				return err
			}
		}
	}, denied)
	return resp, err
}

// sign returns a copy of a request, with credentials and a body that has not been read.
func (l *link) sign(r *http.Request, login secret.Login) (_ *http.Request, err error) {
	r = r.Clone(r.Context())
	token := l.token
	if login.User == "" {
		token = cmp.Or(login.Password, token)
	} else {
		r.SetBasicAuth(login.User, login.Password)
	}
	if token != "" {
		r.Header.Set("X-Consul-Token", token)
	}
	if r.GetBody != nil {
		r.Body, err = r.GetBody()
	}
	return r, err
}

// awaitTurn returns at once, except in an outage.
func (l *link) awaitTurn(ctx context.Context) {
	if l.unanswered.Load() && l.outageTurn.Acquire(ctx, 1) == nil {
		defer l.outageTurn.Release(1)
		if l.unanswered.Load() {
			pace.Sleep(ctx, outageGap, nil)
		}
	}
}

func (l *link) askAgent(r *http.Request) (*http.Response, error) {
	if l.awaitTurn(r.Context()); r.Context().Err() != nil { // no agent is to blame
		if r.Body != nil {
			_ = r.Body.Close()
		}
		return nil, r.Context().Err()
	}
	nextAgent := func() {}
	if len(l.agents.Hosts) > 1 {
		r.URL.Host, nextAgent = l.agents.Pick()
		r.Host = ""
	}
	var local net.Addr
	sent, trace := time.Now(), &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { local = got.Conn.LocalAddr() }}
	resp, err := l.Transport.RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), trace)))
	if err != nil {
		blocking := r.URL.Query().Has("index")
		if !errors.Is(r.Context().Err(), context.Canceled) && (!blocking || r.Context().Err() == nil) {
			nextAgent()
			l.unanswered.Store(true)
			dial.CloseIfHung(r.Context(), local, sent, l.timeout)
			// What broke this connection may have broken the idle ones too, and each would
			// cost a request its whole timeout.
			l.CloseIdleConnections()
		}
		return nil, err
	}
	l.unanswered.Store(false)
	if resp.StatusCode < http.StatusBadRequest || resp.StatusCode == http.StatusNotFound || resp.StatusCode == http.StatusConflict {
		return resp, nil
	}

	// The api package would drop the status of a transaction, which classify needs.
	defer func() { _ = resp.Body.Close() }()
	text, _ := io.ReadAll(io.LimitReader(resp.Body, longestErrorText)) // the status is enough
	refusal := api.StatusError{Code: resp.StatusCode, Body: strings.TrimSpace(string(text))}
	if agentFailed(refusal) {
		nextAgent()
	}
	return nil, refusal
}
