package consul_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/consul"
	"github.com/anylock/anylock/internal/servers"
	"github.com/anylock/anylock/internal/storetest"
)

func direct(t *testing.T, s *servers.Store) *api.Client {
	config := &api.Config{Address: s.Nodes[0].Addr, Token: s.Password}
	if s.CA != "" {
		config.Scheme, config.TLSConfig = "https", api.TLSConfig{CAFile: s.CA, CertFile: s.Cert, KeyFile: s.Key}
	}
	c, err := api.NewClient(config)
	storetest.Must(t, err)
	return c
}

// The least rights are in docs/backends/consul.md.
const (
	keyRights     = `key_prefix "anylock/" { policy = "write" }`
	sessionRights = `session_prefix "" { policy = "write" }`
)

func TestSecure(t *testing.T) {
	s := servers.Need(t, servers.Consul, servers.Options{TLS: true, Auth: true})
	acl := direct(t, s).ACL()
	with := func(name, rules string) string {
		policy, _, err := acl.PolicyCreate(&api.ACLPolicy{Name: name, Rules: rules}, nil)
		storetest.Must(t, err)
		token, _, err := acl.TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
		storetest.Must(t, err)
		return storetest.As(s, "", token.SecretID)
	}
	storetest.Secure(t, s, with("least", keyRights+"\n"+sessionRights))
	storetest.Refused(t, with("no-sessions", keyRights), anylock.ErrDenied, "")
	storetest.Refused(t, with("read-only", strings.Replace(keyRights, "write", "read", 1)+"\n"+sessionRights), anylock.ErrDenied, "")

	t.Run("from the environment", func(t *testing.T) {
		for name, value := range map[string]string{"HTTP_ADDR": "https://" + s.Nodes[0].Addr, "HTTP_TOKEN": s.Password,
			"CACERT": s.CA, "CLIENT_CERT": s.Cert, "CLIENT_KEY": s.Key} {
			t.Setenv("CONSUL_"+name, value)
		}
		storetest.Lock(t, storetest.Open(t, "consul://"), "x")
	})
}

func TestATokenGoesOverAUnixSocket(t *testing.T) {
	s := servers.Need(t, servers.Consul, servers.Options{Auth: true})
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	storetest.Must(t, err)
	defer listener.Close()
	go http.Serve(listener, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.Nodes[0].Addr}))

	t.Setenv("CONSUL_HTTP_ADDR", "unix://"+socket)
	storetest.Refused(t, "consul://", anylock.ErrDenied, "")
	c := storetest.Open(t, "consul://?token="+url.QueryEscape(s.Password))
	storetest.Lock(t, c, "x")
	storetest.Must(t, c.Close())
}

func TestOneServer(t *testing.T) {
	s := servers.Need(t, servers.Consul, servers.Options{})
	raw := direct(t, s)
	run := func(name string, test func(*testing.T)) {
		raw.KV().DeleteTree("anylock/", nil)
		t.Run(name, test)
	}
	run("a user's client", func(t *testing.T) { storetest.Exercise(t, storetest.Over(t, consul.New(raw))) })
	run("excludes api.Lock", func(t *testing.T) {
		storetest.Excludes(t, storetest.Open(t, s.URL()), func() (func() error, error) {
			l, err := raw.LockKey("anylock/x")
			if err == nil {
				_, err = l.Lock(nil)
			}
			return l.Unlock, err
		})
	})
	run("a destroyed session is replaced", func(t *testing.T) {
		c := storetest.Open(t, s.URL()+"?ttl=4")
		held := storetest.Lock(t, c, "x")
		kv, _, err := raw.KV().Get("anylock/x", nil)
		storetest.Must(t, err)
		raw.Session().Destroy(kv.Session, nil)
		_, err = c.TryLock(t.Context(), "x", anylock.Fair())
		storetest.Must(t, err)
		<-held.Context().Done()
		storetest.Is(t, held.Err(), anylock.ErrLost)
	})
	run("more waits than the agent takes connections", func(t *testing.T) {
		a, b := storetest.Open(t, s.URL()+"?timeout=20"), storetest.Open(t, s.URL()+"?timeout=20")
		var held []*anylock.Lease
		var waiters []func() *anylock.Lease
		for i := range 300 {
			held, waiters = append(held, storetest.Lock(t, a, strconv.Itoa(i))), append(waiters, storetest.Begin(t, b, strconv.Itoa(i)))
		}
		storetest.Queue(t, b, "299", 1)
		for _, lease := range held {
			storetest.Must(t, a.Unlock(t.Context(), lease))
		}
		for _, waiter := range waiters {
			waiter()
		}
	})
	run("too many requests is an outage", func(t *testing.T) {
		var requests atomic.Int64
		agent := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.Nodes[0].Addr})
		limiter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if n := requests.Add(1); n > 1 && n < 6 { // the first is Open's
				http.Error(w, "too many connections", http.StatusTooManyRequests)
			} else {
				agent.ServeHTTP(w, r)
			}
		}))
		defer limiter.Close()
		c := storetest.Open(t, s.URLVia(limiter.Listener.Addr().String()))
		defer c.Close()
		_, err := c.TryLock(t.Context(), "x")
		storetest.Is(t, err, anylock.ErrUnavailable)
		storetest.Lock(t, c, "x")
	})
	run("a leader that does not yet know a session ends nothing", func(t *testing.T) {
		var renewals atomic.Int64
		agent := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.Nodes[0].Addr})
		behind := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.URL.Path, "/session/renew/") && renewals.Add(1) == 1 {
				http.NotFound(w, r)
			} else {
				agent.ServeHTTP(w, r)
			}
		}))
		defer behind.Close()
		c := storetest.Open(t, s.URLVia(behind.Listener.Addr().String())+"?ttl=6")
		defer c.Close()
		for held := storetest.Lock(t, c, "x"); renewals.Load() < 3; time.Sleep(50 * time.Millisecond) {
			storetest.Must(t, held.Err())
		}
	})
	run("layout", func(t *testing.T) {
		session, _, err := raw.Session().CreateNoChecks(nil, nil)
		storetest.Must(t, err)
		storetest.Layout(t, s.URL(), func() (records [][]string) {
			all, _, err := raw.KV().List("anylock/", nil)
			storetest.Must(t, err)
			for _, kv := range all {
				records = append(records, []string{kv.Key, strconv.FormatBool(kv.Session != ""), strconv.FormatUint(kv.Flags, 16), string(kv.Value)})
			}
			return records
		}, func(f []string) {
			kv := &api.KVPair{Key: f[0], Value: []byte(f[3]), Session: session}
			if kv.Flags, err = strconv.ParseUint(f[2], 16, 64); f[1] == "true" {
				_, _, err = raw.KV().Acquire(kv, nil)
			} else {
				_, err = raw.KV().Put(kv, nil)
			}
			storetest.Must(t, err)
		})
	})
}
