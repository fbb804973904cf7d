// Package kubernetes keeps locks in Leases, and registers the URL scheme kubernetes.
//
//	kubernetes://                                  in a pod, or else by the kubeconfig's current context
//	kubernetes:///k8s-namespace?context=name
//	kubernetes://:token@host:6443/k8s-namespace?tls_ca=ca.pem
//
// docs/backends/kubernetes.md has the Role that it needs, and its limits.
package kubernetes

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // kubectl has it too
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/connrotation"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/cas"
)

func init() {
	backend.Register("kubernetes", backend.Driver{Params: []string{"context", "kubeconfig"}, Separator: ".", Open: openURL, CheckPlain: checkPlain})
}

// New returns a backend on the Leases of a Kubernetes namespace. client is from [rest.HTTPClientFor], and is
// never closed. If it is nil, the backend makes its own connections.
func New(config *rest.Config, client *http.Client, namespace string) backend.Backend {
	return newBackend(func(context.Context) (target, error) {
		return target{config: config, client: client, namespace: namespace}, nil
	})
}

func newBackend(locate func(context.Context) (target, error)) backend.Backend {
	var unanswered atomic.Pointer[time.Time] // An outage replaces the store, so this outlives it.
	open := func(ctx context.Context, prefix string) (cas.Store, error) {
		t, err := locate(ctx)
		if err != nil {
			return nil, err
		}
		return t.connect(ctx, prefix, &unanswered)
	}
	// One second of the skew is for the Date header, which has no fractions.
	return cas.New(cas.Config{Name: "kubernetes", Open: open, Skew: 2 * time.Second, Requests: 32, MaxNames: 1000, PlainKey: plainKey})
}

func plainKey(namespace, name string) string {
	if namespace != "" {
		name = namespace + "." + name
	}
	if validation.IsDNS1123Subdomain(name) != nil {
		return ""
	}
	return name
}

func checkPlain(namespace, name string) error {
	if plainKey(namespace, name) == "" {
		return errors.New("a name and its namespace must make the name of a Lease: up to 253 lower-case letters, digits, - and dots")
	}
	return nil
}

type target struct {
	config    *rest.Config
	client    *http.Client
	tls       *tls.Config // in place of the config's
	namespace string
}

func openURL(u backend.URL) (backend.Backend, error) {
	if len(u.Hosts) > 0 {
		if _, port, _ := net.SplitHostPort(u.Hosts[0]); port == "" || len(u.Hosts) > 1 || len(u.Params) > 0 {
			return nil, errors.New("write kubernetes:///namespace, with three slashes, or one API server's host:port with no context or kubeconfig")
		}
	} else if u.TLS != nil {
		return nil, errors.New("the tls parameters are only for a URL that has the API server's host:port")
	}
	if _, err := find(u); err != nil {
		return nil, err
	}
	return newBackend(func(ctx context.Context) (target, error) {
		t, err := find(u)
		if err != nil {
			return t, err
		}
		user, token, err := u.Login(ctx)
		if err != nil {
			return t, err
		} else if user != "" && token == "" {
			return t, fmt.Errorf("%w: a token is the URL's password, so write a colon before it", backend.ErrInvalid)
		} else if token != "" {
			t.config = rest.AnonymousClientConfig(t.config)
			t.config.BearerToken = token
		}
		return t, nil
	}), nil
}

// find reads the files again each time, so that they can rotate.
func find(u backend.URL) (t target, err error) {
	if len(u.Hosts) > 0 { // The kubeconfig's credentials are not for this host.
		t = target{config: &rest.Config{Host: "https://" + u.Hosts[0]}, tls: u.TLSFor(u.Hosts[0]), namespace: "default"}
	} else {
		rules := clientcmd.NewDefaultClientConfigLoadingRules()
		rules.ExplicitPath, rules.MigrationRules, rules.WarnIfAllMissing = u.Params["kubeconfig"], nil, false
		loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: u.Params["context"]})
		if t.config, err = loader.ClientConfig(); err == nil {
			t.namespace, _, err = loader.Namespace()
		} else if clientcmd.IsEmptyConfig(err) {
			return t, fmt.Errorf("this is not a pod with a service account's token, and there is no kubeconfig with a current context at %q", rules.GetLoadingPrecedence())
		}
	}
	if u.Path != "" {
		t.namespace = u.Path[1:]
	}
	return t, cmp.Or(err, checkNamespace(t.namespace))
}

func checkNamespace(namespace string) error {
	if validation.IsDNS1123Label(namespace) != nil {
		return errors.New("a Kubernetes namespace has 1 to 63 lower-case letters, digits and -")
	}
	return nil
}

func (t target) connect(ctx context.Context, prefix string, unanswered *atomic.Pointer[time.Time]) (cas.Store, error) {
	s := &store{client: t.client, hangUp: func() {}, group: prefix + "v1", unanswered: unanswered}
	server, _, err := rest.DefaultServerUrlFor(t.config)
	if err = cmp.Or(err, checkNamespace(t.namespace)); err == nil && s.client == nil {
		s.client, s.hangUp, err = t.ownClient()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	s.leases = server.JoinPath("apis/coordination.k8s.io/v1/namespaces", t.namespace, "leases").String()
	if _, err := s.Now(ctx); err != nil { // All later requests share this one's connection.
		return nil, errors.Join(err, s.Close(ctx))
	}
	return s, nil
}

// ownClient stays out of client-go's cache of transports, whose connections could not be replaced or closed.
func (t target) ownClient() (_ *http.Client, hangUp func(), err error) {
	dial := t.config.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	dialer := connrotation.NewDialer(dial)
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: dialer.DialContext, TLSClientConfig: t.tls, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 32}
	if t.config.Proxy != nil {
		transport.Proxy = t.config.Proxy
	}
	if t.tls == nil {
		if transport.TLSClientConfig, err = rest.TLSConfigFor(t.config); err != nil {
			return nil, nil, err
		}
	}
	authenticated, err := rest.HTTPWrappersForConfig(t.config, transport)
	return &http.Client{Transport: authenticated}, func() { transport.CloseIdleConnections(); dialer.CloseAll() }, err
}
