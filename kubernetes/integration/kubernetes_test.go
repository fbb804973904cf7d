package integration

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/kubernetes"
)

const leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases"

// The subtests share a server, since one takes long to start.
func TestOneCluster(t *testing.T) {
	c := startCluster(t)
	_, token := c.newAccount(t)
	least := storetest.As(c.Store, "", token)
	t.Run("layout", c.layout)
	t.Run("a refusal just after an outage is not final", c.refusalAfterAnOutage)
	t.Run("secure", func(t *testing.T) { storetest.Secure(t, c.Store, least) })
	t.Run("kubeconfig", func(t *testing.T) { c.kubeconfigs(t, token) })
	t.Run("own client", func(t *testing.T) {
		config := &rest.Config{Host: "https://" + c.Addrs()[0], BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAFile: c.CA}}
		client, err := rest.HTTPClientFor(config)
		storetest.Must(t, err)
		storetest.Contract(t, kubernetes.New(config, client, "default"))
		storetest.Exercise(t, storetest.Over(t, kubernetes.New(config, nil, "default")))
	})
	t.Run("a Lease that is made again", func(t *testing.T) { c.leaseIsMadeAgain(t, least) })
	t.Run("an old cursor", func(t *testing.T) { c.oldCursor(t, least) })
	t.Run("leader election", func(t *testing.T) { c.excludesLeaderElection(t, least) })
	t.Run("a dead elector", func(t *testing.T) { c.deadElector(t, least) })
	t.Run("a hung connection", func(t *testing.T) { storetest.ReplacesAHungConnection(t, c.Store) })
	t.Run("tokens rotate", func(t *testing.T) {
		var lastName, lastToken string
		storetest.RotatesPasswords(t, c.Store, "", func(publish func(string)) {
			name, token := c.newAccount(t)
			if publish(token); lastName != "" {
				c.do(t, http.MethodDelete, rbac+"rolebindings/"+lastName, "")
				storetest.Eventually(t, "the old token is refused", func() bool { return !c.admits(t, lastToken) })
			}
			lastName, lastToken = name, token
		})
	})
}

func (c cluster) kubeconfig(token string) string {
	return fmt.Sprintf(`
clusters: [{name: c, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: u, user: {token: %q}}]
contexts: [{name: here, context: {cluster: c, user: u}}, {name: there, context: {cluster: c, user: u, namespace: kube-system}}]
current-context: here`, c.Addrs()[0], c.CA, token)
}

func (c cluster) kubeconfigs(t *testing.T, token string) {
	path := filepath.Join(t.TempDir(), "config")
	storetest.Must(t, os.WriteFile(path, []byte(c.kubeconfig(token)), 0o600))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("KUBECONFIG", path)
	storetest.Lock(t, storetest.Open(t, "kubernetes://"), "orders/1")
	for _, url := range []string{"kubernetes:///default?context=there", "k8s://?context=here", c.URL()} {
		storetest.Busy(t, storetest.Open(t, url), "orders/1")
	}
	if err := storetest.Refused(t, "kubernetes://?context=there", anylock.ErrDenied, token); !strings.Contains(err.Error(), "kube-system") {
		t.Errorf("the refusal does not say where: %v", err)
	}
	// The API server does not know this issuer, so its refusal shows that the token was sent.
	idToken := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp":9999999999}`)) + ".x"
	oidc := fmt.Sprintf(`auth-provider: {name: oidc, config: {idp-issuer-url: "https://127.0.0.1:1", client-id: c, id-token: %s}}`, idToken)
	storetest.Must(t, os.WriteFile(path, []byte(strings.Replace(c.kubeconfig(""), `token: ""`, oidc, 1)), 0o600))
	if err := storetest.Refused(t, "kubernetes://", anylock.ErrDenied, idToken); !strings.Contains(err.Error(), "401") {
		t.Errorf("the request had no token: %v", err)
	}
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "missing"))
	for url, cause := range map[string]string{
		"kubernetes://": "/missing", "kubernetes://https://" + c.Addrs()[0]: "host:port", storetest.As(c.Store, token, ""): "colon",
		"kubernetes://default": "three slashes", "kubernetes://?tls_verify=none": "host:port",
		"kubernetes://?context=typo&kubeconfig=" + path:  "typo",
		strings.Replace(c.URL(), "/default", "/Jobs", 1): "lower-case",
		strings.Replace(c.URL(), "/default", "/typo", 1): `"typo" not found`,
	} {
		if err := storetest.Refused(t, url, anylock.ErrInvalid, token); !strings.Contains(err.Error(), cause) {
			t.Errorf("the error does not say %q: %v", cause, err)
		}
	}
	_, err := storetest.Open(t, c.URL()+"&names=plain").TryLock(t.Context(), "orders/1")
	storetest.Is(t, err, anylock.ErrInvalid)
}

func (c cluster) leaseIsMadeAgain(t *testing.T, url string) {
	a, b := storetest.Open(t, url), storetest.Open(t, url)
	for _, again := range []bool{false, true} {
		first := storetest.Lock(t, a, "again")
		c.do(t, http.MethodDelete, leases+"/anylock.again", "")
		if again {
			// The counter went with the Lease, so only the clock orders the tokens, and only beyond the driver's skew.
			time.Sleep(2 * time.Second)
			if token := storetest.Lock(t, b, "again").Token(); token <= first.Token() {
				t.Errorf("the token %d came after %d", token, first.Token())
			}
		}
		storetest.Is(t, first.SetValue(t.Context(), nil), anylock.ErrLost)
		storetest.Is(t, a.Unlock(t.Context(), first), anylock.ErrLost)
	}
	storetest.Busy(t, a, "again")
}

// A sweep may go on hours after its last page.
func (c cluster) oldCursor(t *testing.T, url string) {
	storetest.Lock(t, storetest.Open(t, url), "listed")
	storetest.Must(t, c.Compact(t.Context()))
	conn := storetest.Connect(t, storetest.Backend(t, url), "anylock")
	var listed []string
	for cursor := base64.RawURLEncoding.EncodeToString([]byte(`{"v":"meta.k8s.io/v1","rv":1,"start":"a"}`)); cursor != ""; {
		names, next, err := conn.Names(storetest.Within(t), "listed", cursor)
		storetest.Must(t, err)
		listed, cursor = append(listed, names...), next
	}
	if len(listed) != 1 {
		t.Errorf("it listed %q", listed)
	}
}

func (c cluster) holderOf(t *testing.T, name string) string {
	var lease struct {
		Spec struct{ HolderIdentity string }
	}
	answer, _ := c.Kubernetes(t.Context(), http.MethodGet, leases+"/"+name, "") // It may be missing.
	_ = json.Unmarshal([]byte(answer), &lease)
	return lease.Spec.HolderIdentity
}

func (c cluster) excludesLeaderElection(t *testing.T, url string) {
	elect := func() (resign func() error) {
		stop, err := c.Scheduler(t.Context(), c.kubeconfig(c.Password), "--leader-elect-resource-name=x", "--leader-elect-resource-namespace=default",
			"--leader-elect-lease-duration=8s", "--leader-elect-renew-deadline=7s", "--leader-elect-retry-period=200ms")
		storetest.Must(t, err)
		resign = sync.OnceValue(stop)
		t.Cleanup(func() { _ = resign() })
		return resign
	}
	leads := func() bool {
		holder := c.holderOf(t, "x")
		return holder != "" && !strings.HasPrefix(holder, "anylock-")
	}
	locks := storetest.Open(t, url+"&namespace=&names=plain&ttl=3s")

	resign := elect()
	storetest.Eventually(t, "the elector leads", leads)
	elector := c.holderOf(t, "x")
	storetest.Busy(t, locks, "x")
	waiter := storetest.Begin(t, locks, "x")
	time.Sleep(10 * time.Second) // which is more than its duration
	if s := storetest.Queue(t, locks, "x", 1); s.Holders[0].Owner != elector || c.holderOf(t, "x") != elector {
		t.Fatalf("%s should still lead: %+v", elector, s)
	}
	storetest.Must(t, resign())
	held := waiter()

	resign = elect()
	for end := time.Now().Add(12 * time.Second); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		if leads() {
			t.Fatal("the elector took the Lease from a holder")
		}
	}
	storetest.Must(t, locks.Unlock(t.Context(), held))
	storetest.Eventually(t, "the elector leads", leads)
	time.Sleep(3 * time.Second) // in which anylock would delete an idle Lease
	storetest.Busy(t, locks, "x")
	storetest.Must(t, resign())
}

func (c cluster) deadElector(t *testing.T, url string) {
	for _, name := range []string{"watched", "tried"} {
		c.do(t, http.MethodPost, leases, fmt.Sprintf("metadata: {name: %s}\nspec: {holderIdentity: pod-1, leaseDurationSeconds: 2, renewTime: '2020-01-01T00:00:00.000000Z'}", name))
	}
	url += "&namespace="
	start := time.Now()
	if storetest.Lock(t, storetest.Open(t, url), "watched"); time.Since(start) < 2*time.Second {
		t.Error("a waiter trusted the elector's clock")
	}
	start = time.Now()
	storetest.Eventually(t, "a process that tries once gets the lock", func() bool {
		once := storetest.Open(t, url)
		_, err := once.TryLock(t.Context(), "tried")
		if storetest.Must(t, once.Close()); !errors.Is(err, anylock.ErrLocked) {
			storetest.Must(t, err)
		}
		time.Sleep(300 * time.Millisecond)
		return err == nil
	})
	if time.Since(start) < 2*time.Second {
		t.Error("a try trusted the elector's clock")
	}
}

func (c cluster) layout(t *testing.T) {
	storetest.KitLayout(t, c.URL(), func(key string) string {
		var lease struct {
			Metadata struct{ Labels, Annotations map[string]string }
		}
		storetest.Must(t, json.Unmarshal(c.do(t, http.MethodGet, leases+"/"+key, ""), &lease))
		if group := lease.Metadata.Labels["anylock/namespace"]; group != key[:len(key)-40]+"v1" {
			t.Errorf("the label is %q", group)
		}
		return lease.Metadata.Annotations["anylock/record"]
	}, func(key, value string) {
		c.do(t, http.MethodPost, leases, fmt.Sprintf("metadata: {name: %s, labels: {anylock/namespace: %sv1}, annotations: {anylock/record: %q}}", key, key[:len(key)-40], value))
	})
}
