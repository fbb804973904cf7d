// Package console is a web page that shows who holds and waits for each lock.
//
// By default it is read-only, and answers only requests from the same machine for a
// loopback address. [WithToken] and [WithHosts] open it to others.
package console

import (
	"embed"
	"log/slog"
	"net/http"
	"slices"

	"github.com/anylock/anylock"
)

//go:embed assets
var assets embed.FS

// An Option configures [New].
type Option func(*console)

// AllowUnlock lets those who can see the console force a claim's release.
func AllowUnlock() Option { return func(c *console) { c.canUnlock = true } }

// WithToken answers any request that has the token, as a bearer token or as the
// password that a browser asks for, and no other. Serve it over TLS. An empty token
// refuses every request.
func WithToken(token string) Option { return func(c *console) { c.token = &token } }

// WithHosts answers any request for one of these host names, which have no port. Use
// it where the application has authenticated the request already.
func WithHosts(hosts ...string) Option { return func(c *console) { c.hosts = slices.Clone(hosts) } }

// WithLogger sets where forced releases are logged. The default is slog.Default.
func WithLogger(log *slog.Logger) Option { return func(c *console) { c.log = log } }

type console struct {
	client    *anylock.Client
	canUnlock bool
	token     *string
	hosts     []string
	log       *slog.Logger
	findings  cached[findings]
	records   cached[records]
	health    cached[health]
}

// New returns the console of a client's store and namespace. It ignores the request's path, so it can
// be mounted at any path. It reads the store only while a page is open.
func New(client *anylock.Client, opts ...Option) http.Handler {
	c := &console{client: client}
	c.findings.refresh, c.records.refresh, c.health.refresh = c.survey, c.surveyRecords, c.ping
	for _, opt := range opts {
		opt(c)
	}
	if c.log == nil {
		c.log = slog.Default()
	}
	return c.guard(http.NewCrossOriginProtection().Handler(http.HandlerFunc(c.route)))
}

func (c *console) route(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	switch view := query.Get("view"); {
	case view == "unlock" && r.Method == http.MethodPost:
		c.unlock(w, r)
	case view == "unlock" || r.Method != http.MethodGet && r.Method != http.MethodHead:
		http.Error(w, "method not allowed", http.StatusMethodNotAllowed)
	case view == "locks":
		c.locks(w, r)
	case view == "finished":
		c.finished(w, r)
	case view == "lock":
		c.lock(w, r)
	case view == "app.js":
		serve(w, view, "text/javascript")
	case view == "app.css":
		serve(w, view, "text/css")
	case view == "":
		serve(w, "index.html", "text/html")
	default:
		http.NotFound(w, r)
	}
}

func serve(w http.ResponseWriter, name, kind string) {
	content, _ := assets.ReadFile("assets/" + name) // it is embedded
	w.Header().Set("Content-Type", kind+"; charset=utf-8")
	_, _ = w.Write(content)
}
