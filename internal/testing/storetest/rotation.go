package storetest

import (
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/relay"
	"github.com/anylock/anylock/internal/testing/servers"
)

// With adds parameters to a URL.
func With(url, params string) string {
	if strings.Contains(url, "?") {
		return url + "&" + params
	}
	return url + "?" + params
}

// Relays puts a relay before each address, and returns those of the relays too.
func Relays(t testing.TB, addrs ...string) (relays []*relay.Relay, via []string) {
	for _, addr := range addrs {
		r := Relay(t, addr)
		relays, via = append(relays, r), append(via, r.Addr())
	}
	return relays, via
}

// RotatesPasswords checks that holders and waiters carry on through a change of password and the
// loss of their connections. rotate gives the user a new password, calls publish with it, and then
// makes sure that any earlier one no longer works.
func RotatesPasswords(t *testing.T, s *servers.Store, user string, rotate func(publish func(password string))) {
	relays, via := Relays(t, s.Addrs()...)
	base := regexp.MustCompile(`token=[^&]*`).ReplaceAllString(s.URLVia(via...), "")
	base = regexp.MustCompile(`//[^/]*@`).ReplaceAllLiteralString(base, "//"+user+"@")
	file := filepath.Join(t.TempDir(), "password")
	var current atomic.Pointer[string]
	publish := func(password string) {
		current.Store(&password)
		Must(t, os.WriteFile(file, []byte(password+"\r\n\n"), 0o600))
	}
	rotate(publish)
	first := *current.Load()

	byFile := Open(t, With(base, "ttl=10&password_file="+url.QueryEscape(file)))
	byFunction := Open(t, With(base, "ttl=10"), anylock.WithCredentials(func(context.Context) (string, string, error) { return "", *current.Load(), nil }))
	a, b := Lock(t, byFile, "a"), Lock(t, byFunction, "b")
	nextA, nextB := Begin(t, byFunction, "a"), Begin(t, byFile, "b")
	Queue(t, byFile, "a", 1)
	Queue(t, byFile, "b", 1)
	knowsThatItWaits(t, byFunction, "a")
	knowsThatItWaits(t, byFile, "b")

	var second string
	rotate(func(password string) { second = password })
	for _, r := range relays {
		r.Reset()
	}
	time.Sleep(time.Second) // in which the clients have only the old one
	publish(second)
	time.Sleep(a.TTL())
	Must(t, errors.Join(byFile.Unlock(t.Context(), a), byFunction.Unlock(t.Context(), b)))
	Must(t, errors.Join(byFunction.Unlock(t.Context(), nextA()), byFile.Unlock(t.Context(), nextB())))
	for _, c := range []*anylock.Client{byFile, byFunction} {
		Must(t, c.Unlock(t.Context(), Lock(t, c, "new")))
	}

	Must(t, errors.Join(byFile.Close(), byFunction.Close()))
	_, err := anylock.Open(t.Context(), base, anylock.WithCredentials(func(context.Context) (string, string, error) {
		return "", "", errors.New("PERMISSION_DENIED: x509: the issuer of tokens is at fault")
	}))
	Is(t, err, anylock.ErrUnavailable)
	_ = Refused(t, As(s, user, first), anylock.ErrDenied, first)
	Must(t, os.WriteFile(file, []byte("x"+*current.Load()+" \n"), 0o600))
	if err := Refused(t, With(base, "password_file="+url.QueryEscape(file)), anylock.ErrDenied, *current.Load()); !strings.Contains(err.Error(), "spaces around") {
		t.Errorf("the refusal does not mention the space: %v", err)
	}
}

// knowsThatItWaits returns when the client's Lock on a name has heard that the lock is taken. Inspect shows
// its claim sooner, while a refusal would still end the call at once. A second Lock shares that claim, so its
// error says which is the case.
func knowsThatItWaits(t *testing.T, c *anylock.Client, name string) {
	Eventually(t, "the waiter has had its answer", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err := c.Lock(ctx, name)
		return err != nil && strings.Contains(err.Error(), "waiting for a holder")
	})
}

// RotatesCertificates checks that a lease outlasts a restart of the servers under a new authority.
// Clients that are not from a URL cannot reach the store afterwards.
func RotatesCertificates(t *testing.T, s *servers.Store) {
	c := Open(t, With(s.URL(), "ttl=2m&timeout=5"))
	held := Lock(t, c, "certificates")
	for _, n := range s.Nodes {
		Must(t, n.Stop(t.Context()))
	}
	Must(t, s.Reissue())
	for _, n := range s.Nodes {
		Must(t, n.Restart(t.Context()))
	}
	Eventually(t, "the client is back", func() bool { return held.SetValue(t.Context(), []byte("v")) == nil })
	Busy(t, Open(t, s.URL()), "certificates")
	Must(t, c.Unlock(t.Context(), held))
}

// verifiesAsAsked takes a URL with tls_ca, of servers whose certificate names localhost.
func verifiesAsAsked(t *testing.T, trusting string) {
	stranger, _, _ := strings.Cut(servers.PeerTLS(t), "&")
	distrusting := regexp.MustCompile(`tls_ca=[^&]*`).ReplaceAllLiteralString(trusting, stranger)
	accepted := []string{
		trusting + "&tls_server_name=localhost",
		trusting + "&tls_server_name=other.invalid&tls_verify=ca",
		distrusting + "&tls_verify=none",
	}
	for _, url := range accepted {
		Must(t, Open(t, url).Close())
	}
	_ = Refused(t, trusting+"&tls_server_name=other.invalid", anylock.ErrDenied, "")
	_ = Refused(t, distrusting+"&tls_verify=ca", anylock.ErrDenied, "")
}
