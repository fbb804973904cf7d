package anylock

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
)

var namespaceSyntax = regexp.MustCompile(`^[A-Za-z0-9_.:/-]{0,128}$`)

// A ClientOption configures a [Client]. It overrides the URL's parameter of the
// same meaning.
type ClientOption func(*config)

type config struct {
	dsn.Options
	tls       *tls.Config
	log       *slog.Logger
	observers []func(context.Context, Event)
	secrets   []string
}

// WithNamespace keeps applications on one store apart. It is the prefix of all
// keys: at most 128 letters, digits and the characters _ - . : and /. The default
// is "anylock". An empty one lets names be whole keys.
func WithNamespace(namespace string) ClientOption {
	return func(c *config) { c.Namespace = namespace }
}

// WithDefaultTTL sets the TTL of acquires without [WithTTL]. The default is 15 s.
func WithDefaultTTL(d time.Duration) ClientOption {
	return func(c *config) { c.TTL = d }
}

// WithTimeout sets the longest time for one attempt at the store, from 1 ms to
// 1 h. The default is 3 s.
func WithTimeout(d time.Duration) ClientOption {
	return func(c *config) { c.Timeout = d }
}

// WithOwner sets what [Client.Inspect] shows as the owner of this client's
// claims, in at most 256 bytes. The default is host:pid.
func WithOwner(owner string) ClientOption {
	return func(c *config) { c.Owner = owner }
}

// WithTLS makes [Open] connect with this configuration, in place of the URL's
// tls parameters.
func WithTLS(t *tls.Config) ClientOption {
	return func(c *config) { c.tls = t }
}

// WithLogger logs losses, fallbacks and failed releases as warnings, and retries
// at debug level. Without it anylock prints nothing. A logger that blocks holds up
// no renewal or release, but loses lines once it is far behind.
func WithLogger(log *slog.Logger) ClientOption {
	return func(c *config) { c.log = log }
}

func defaultConfig() config {
	host, err := os.Hostname()
	if err != nil {
		host = "unknown"
	}
	return config{Options: dsn.Options{
		Settings: backend.Settings{Namespace: "anylock", TTL: 15 * time.Second, Timeout: 3 * time.Second},
		Owner:    fmt.Sprintf("%.200s:%d", host, os.Getpid()),
	}}
}

// apply applies opts and checks the outcome.
func (c *config) apply(opts []ClientOption) error {
	for _, opt := range opts {
		if opt != nil {
			opt(c)
		}
	}
	switch {
	case !namespaceSyntax.MatchString(c.Namespace):
		return invalid("a namespace must be at most 128 letters, digits and the characters _ - . : /")
	case c.Timeout < time.Millisecond || c.Timeout > time.Hour:
		return invalid("the timeout must be from 1ms to 1h, not %v", c.Timeout)
	case len(c.Owner) > backend.MaxOwner:
		return invalid("an owner must be at most %d bytes, not %d", backend.MaxOwner, len(c.Owner))
	}
	err := checkTTL(c.TTL)
	c.TTL = wholeMillis(c.TTL)
	return err
}
