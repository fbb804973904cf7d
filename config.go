package anylock

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/move"
	"github.com/anylock/anylock/internal/secret"
	"github.com/anylock/anylock/internal/transport"
)

// A ClientOption configures a [Client]. It overrides the URL's parameter of the
// same meaning.
type ClientOption func(*config)

type config struct {
	dsn.Options
	tls         *tls.Config
	credentials secret.Source
	log         *slog.Logger
	observers   []func(context.Context, Event)

	// Open takes these from the URL.
	secrets    *secret.Keeper
	checkPlain func(namespace, name string) error // nil unless names must be plain
	address    string
	idMark     string // ends each claim's ID during a move

	endLife context.CancelFunc // as in Client
}

// WithNamespace keeps applications on one store apart. It is the prefix of all keys: at most 128
// letters, digits and the characters _ - . : and /. The default is "anylock". An empty namespace leaves
// no separator either, so that a key can be the same as another library's. While a fleet moves to
// another store, the namespace applies to both.
func WithNamespace(namespace string) ClientOption {
	return func(c *config) { c.Namespace, c.OldNamespace = namespace, namespace }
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

// WithTLS makes [Open] connect with this configuration, in place of the URL's tls parameters. While a
// fleet moves to another store, it applies to the new one alone, as [WithCredentials] does.
func WithTLS(t *tls.Config) ClientOption {
	return func(c *config) { c.tls = t }
}

// WithCredentials makes [Open] take the password or token from get, in place of the URL's. An empty
// user stands for the URL's. get is called for each new connection or login, and on Consul and
// ZooKeeper also every few seconds while the client is in use, so it should cache a token that is
// costly to make. Its calls do not overlap. Each must return when ctx ends, which happens after the
// client's timeout.
//
// An error from get counts as [ErrUnavailable], unless it matches [ErrDenied] or [ErrInvalid]. A store
// without passwords never calls it.
func WithCredentials(get func(context.Context) (user, password string, err error)) ClientOption {
	return func(c *config) { c.credentials = get }
}

// Lazy makes [Open] check only the URL, so that a program can start while its store is down.
// Wrong credentials then show at the first call.
func Lazy() ClientOption {
	return func(c *config) { c.Lazy = true }
}

// WithLogger logs outages, losses, fallbacks, failed releases and unrecorded results as warnings,
// the end of an outage at info level, and retries and the other outcomes of [Client.Once] at
// debug level. Without it anylock prints nothing. A logger that blocks holds up no renewal or
// release, but loses lines once it is far behind.
func WithLogger(log *slog.Logger) ClientOption {
	return func(c *config) { c.log = log }
}

func defaultConfig() config {
	host, err := os.Hostname()
	if err != nil {
		host = "unknown"
	}
	options := dsn.DefaultOptions()
	options.Owner = fmt.Sprintf("%.200s:%d", host, os.Getpid())
	return config{Options: options}
}

// apply applies opts and checks the outcome.
func (c *config) apply(opts []ClientOption) error {
	for _, opt := range opts {
		if opt != nil {
			opt(c)
		}
	}
	switch err := dsn.CheckNamespace(c.Namespace); {
	case err != nil:
		return invalid("%w", err)
	case c.Timeout < time.Millisecond || c.Timeout > time.Hour:
		return invalid("the timeout must be from 1ms to 1h, not %v (in a URL a bare number is seconds)", c.Timeout)
	case len(c.Owner) > backend.MaxOwner:
		return invalid("an owner must be at most %d bytes, not %d", backend.MaxOwner, len(c.Owner))
	}
	err := checkTTL(c.TTL)
	c.TTL = wholeMillis(c.TTL)
	return err
}

// aimAt gives a URL's target the options that override it, and takes from it what the client needs.
// life ends with the client.
func (c *config) aimAt(ctx, life context.Context, target *dsn.Target) error {
	c.secrets, c.address, c.checkPlain = target.Secrets, target.Address(), target.CheckPlain
	if target.Old != nil {
		c.idMark = move.Mark(*target.TokenBase)
	}
	if c.tls != nil {
		target.SetTLS(c.tls)
	}
	if c.credentials == nil {
		return nil
	}
	if target.SetCredentials(secret.Guard(life, c.Timeout, c.credentials)); !target.Foreign {
		return nil
	}
	// Someone else's driver may read only User and Password.
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	var err error
	if target.URL.User, target.URL.Password, err = target.URL.Login(ctx); err != nil {
		return transport.ClassifySource(err)
	}
	return nil
}
