package console

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"slices"
	"strings"
)

func (c *console) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")
		switch {
		case c.token != nil && !c.hasToken(r):
			h.Set("WWW-Authenticate", `Basic realm="anylock console"`)
			http.Error(w, "Give the access token as the password, with any user name.", http.StatusUnauthorized)
		case c.token == nil && !c.expects(r):
			http.Error(w, "This console answers only on loopback. Another address needs an access token.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (c *console) hasToken(r *http.Request) bool {
	given, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !ok {
		_, given, _ = r.BasicAuth()
	}
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(*c.token))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1 && given != ""
}

// expects checks the Host too, since a page from elsewhere can have its own name
// resolve to this machine.
func (c *console) expects(r *http.Request) bool {
	host := hostOf(r.Host)
	return slices.ContainsFunc(c.hosts, func(h string) bool { return strings.EqualFold(h, host) }) ||
		isLoopback(host) && isLoopback(hostOf(r.RemoteAddr))
}

func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return strings.Trim(address, "[]")
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
