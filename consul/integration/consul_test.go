package integration

import (
	"context"
	"crypto/rand"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/consul"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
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
	keyRights     = `key_prefix "anylock/" { policy = "write" }` + "\n"
	sessionRights = `session_prefix "" { policy = "write" }` + "\n"
	nodeRights    = `node "anylock-sessions" { policy = "write" }` + "\n"
)

// newToken returns a token with the given rights, and the policy that gives them.
func newToken(t *testing.T, s *servers.Store, rules string) (token string, policy *api.ACLPolicy) {
	acl := direct(t, s).ACL()
	policy, _, err := acl.PolicyCreate(&api.ACLPolicy{Name: rand.Text(), Rules: rules}, nil)
	storetest.Must(t, err)
	created, _, err := acl.TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	storetest.Must(t, err)
	return created.SecretID, policy
}

func withRights(t *testing.T, s *servers.Store, rules string) string {
	token, _ := newToken(t, s, rules)
	return storetest.As(s, "", token)
}

// through returns the URL of a proxy that passes on the requests which intercept does
// not answer.
func through(t *testing.T, s *servers.Store, intercept func(http.ResponseWriter, *http.Request) (answered bool)) string {
	agent := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.Nodes[0].Addr})
	agent.ErrorLog = log.New(io.Discard, "", 0)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w, r) {
			agent.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(proxy.Close)
	return s.URLVia(proxy.Listener.Addr().String())
}

func TestSecure(t *testing.T) {
	s := servers.Need(t, servers.Consul, servers.Options{TLS: true, Auth: true})
	t.Run("no right to the node", func(t *testing.T) {
		storetest.Exercise(t, storetest.ByURL(t, withRights(t, s, keyRights+sessionRights)))
	})
	storetest.Secure(t, s, withRights(t, s, keyRights+nodeRights+`session "anylock-sessions" { policy = "write" }`))
	storetest.Refused(t, withRights(t, s, keyRights), anylock.ErrDenied, "")
	storetest.Refused(t, withRights(t, s, strings.Replace(keyRights, "write", "read", 1)+sessionRights), anylock.ErrDenied, "")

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
	run("Disconnect leaves nothing running", func(t *testing.T) { storetest.DisconnectsCleanly(t, s) })
	run("the contract over a user's client", func(t *testing.T) { storetest.Contract(t, consul.New(raw)) })
	run("an agent that refuses is not flooded", func(t *testing.T) { storetest.PacesItsDials(t, s) })
	run("a result that crosses a sweep is swept", func(t *testing.T) { storetest.SweepsAResultThatCrossesASweep(t, s) })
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
		c := storetest.Open(t, through(t, s, func(w http.ResponseWriter, _ *http.Request) bool {
			n := requests.Add(1)
			limited := n > 1 && n < 6 // the first is Open's
			if limited {
				http.Error(w, "too many connections", http.StatusTooManyRequests)
			}
			return limited
		}))
		defer c.Close()
		_, err := c.TryLock(t.Context(), "x")
		storetest.Is(t, err, anylock.ErrUnavailable)
		storetest.Lock(t, c, "x")
	})
	run("a leader that does not yet know a session ends nothing", func(t *testing.T) {
		var renewals atomic.Int64
		c := storetest.Open(t, through(t, s, func(w http.ResponseWriter, r *http.Request) bool {
			unknown := strings.Contains(r.URL.Path, "/session/renew/") && renewals.Add(1) == 1
			if unknown {
				http.NotFound(w, r)
			}
			return unknown
		})+"?ttl=6")
		defer c.Close()
		for held := storetest.Lock(t, c, "x"); renewals.Load() < 3; time.Sleep(50 * time.Millisecond) {
			storetest.Must(t, held.Err())
		}
	})
	run("a reader is told when api.Lock goes ahead of it", func(t *testing.T) {
		reader := storetest.Lock(t, storetest.Open(t, s.URL()+"?ttl=4"), "x", anylock.Shared())
		l, err := raw.LockKey("anylock/x")
		storetest.Must(t, err)
		_, err = l.Lock(nil)
		storetest.Must(t, err)
		defer l.Unlock()
		storetest.Eventually(t, "the reader is told", func() bool { return reader.Err() != nil })
	})
	run("a waiter watches through the leader", func(t *testing.T) {
		storetest.Lock(t, storetest.Open(t, s.URL()), "x")
		watches := make(chan url.Values, 100)
		storetest.Begin(t, storetest.Open(t, through(t, s, func(_ http.ResponseWriter, r *http.Request) bool {
			if r.URL.Query().Has("index") {
				watches <- r.URL.Query()
			}
			return false
		})), "x")
		storetest.Eventually(t, "the waiter watches", func() bool { return len(watches) > 0 })
		if (<-watches).Has("stale") {
			t.Error("a follower may answer the watch, and miss a key that came and went")
		}
	})
	run("a slow write does not shorten keep", func(t *testing.T) {
		const keep = time.Second
		var slow atomic.Bool
		c := storetest.Open(t, through(t, s, func(http.ResponseWriter, *http.Request) bool {
			if slow.Swap(false) {
				time.Sleep(2 * keep)
			}
			return false
		}))
		once(t, c, "other", keep, func() {}) // so that the first sweep is not the slow request
		once(t, c, "k", keep, func() { slow.Store(true) })
		once(t, c, "k", keep, func() { t.Error("the function ran again") })
	})
	run("repeats of a large renewal do not pile up on slow servers", func(t *testing.T) {
		var slow atomic.Bool
		var server sync.Mutex
		c := storetest.Open(t, through(t, s, func(_ http.ResponseWriter, r *http.Request) bool {
			if slow.Load() && r.URL.Path == "/v1/txn" { // the 8 of one renewal take a fifth of the TTL
				server.Lock()
				defer server.Unlock()
				time.Sleep(160 * time.Millisecond)
			}
			return false
		})+"?ttl=6")
		defer c.Close()
		var takers []func() *anylock.Lease
		for i := range 512 {
			takers = append(takers, storetest.Begin(t, c, strconv.Itoa(i)))
		}
		for _, taken := range takers {
			taken()
		}
		slow.Store(true)
		defer slow.Store(false)
		time.Sleep(8 * time.Second)
		for _, taken := range takers {
			storetest.Must(t, taken().Err())
		}
	})
	run("a proxy's demand for a password is a denial", func(t *testing.T) {
		storetest.Refused(t, through(t, s, func(w http.ResponseWriter, _ *http.Request) bool {
			w.WriteHeader(http.StatusUnauthorized)
			return true
		}), anylock.ErrDenied, "")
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

func once(t *testing.T, c *anylock.Client, key string, keep time.Duration, run func()) {
	t.Helper()
	_, _, err := c.Once(storetest.Within(t), key, keep, func(context.Context) ([]byte, error) {
		run()
		return []byte("done"), nil
	})
	storetest.Must(t, err)
}

func TestNamespacesThatAURLWouldChange(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Consul, servers.Options{})
	// Some later releases refuse these characters in a URL.
	strict := through(t, s, func(w http.ResponseWriter, r *http.Request) bool {
		refused := strings.Contains(r.URL.Path, ":") || strings.Contains(r.URL.Path, "..")
		if refused {
			http.Error(w, "invalid key name", http.StatusBadRequest)
		}
		return refused
	})
	for _, namespace := range []string{"shop/", "a//b", "./c", "d/../e", "f:g", "h..i"} {
		t.Run(namespace, func(t *testing.T) {
			t.Parallel()
			url := strict + "?namespace=" + namespace
			c := storetest.Open(t, url)
			once(t, c, "kept", time.Hour, func() {})
			once(t, c, "kept", time.Hour, func() { t.Error("the function ran again") })
			storetest.Exercise(t, storetest.ByURL(t, url))
			storetest.Eventually(t, "only the kept result and its expiry are left", func() bool {
				once(t, c, "brief", 100*time.Millisecond, func() {})
				time.Sleep(1500 * time.Millisecond)
				_, tree, _, err := direct(t, s).KV().Txn(api.KVTxnOps{{Verb: api.KVGetTree, Key: namespace + "/"}}, nil)
				storetest.Must(t, err)
				return len(tree.Results) == 2
			})
		})
	}
}

func TestAWaiterThatPollsIsToldHowManyAreAhead(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Consul, servers.Options{})
	conn := storetest.Connect(t, storetest.Backend(t, s.URL()), "not//for/a/url")
	storetest.Acquire(t, conn, storetest.Claims("x"))
	for want := range 3 {
		if got := storetest.Acquire(t, conn, storetest.Claims("x"))[0]; got.Wait != nil || got.Ahead != want {
			t.Errorf("the claim behind %d waiters stands at %+v", want, got)
		}
	}
}

func TestALoweredLimitOnTransactions(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Consul, servers.Options{Settings: []string{"limits { txn_max_req_len = 8192, kv_max_value_size = 8192 }"}})
	c := storetest.Open(t, s.URL()+"?ttl=4")
	var held []*anylock.Lease
	for i := range 64 {
		held = append(held, storetest.Lock(t, c, strings.Repeat("n", 500)+strconv.Itoa(i)))
	}
	time.Sleep(held[0].TTL())
	for _, lease := range held {
		storetest.Must(t, lease.Err())
	}
	_, err := c.Lock(storetest.Within(t), strings.Repeat("/", 512), anylock.WithValue(make([]byte, 4096)))
	storetest.Is(t, err, anylock.ErrInvalid)
}
