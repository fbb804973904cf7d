package dsn

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/secret"
)

// A Target is what a URL points at.
type Target struct {
	Driver  backend.Driver
	URL     backend.URL
	Secrets *secret.Keeper
	// CheckPlain is as in backend.Driver, and is nil unless names must be plain.
	CheckPlain func(namespace, name string) error
	// Foreign is set for someone else's driver, which may not know of backend.URL.Credentials.
	Foreign bool
	// TokenBase and Old are nil unless the URL has token_base and from. Old shares Secrets.
	TokenBase *int64
	Old       *Target

	user string // as the URL gives it, even if that is taken for the password
}

// Parse reads a URL. It changes those fields of opts that the URL sets.
func Parse(raw string, opts *Options) (Target, error) { return parse(raw, opts, &secret.Keeper{}) }

func parse(raw string, opts *Options, secrets *secret.Keeper) (Target, error) {
	u, err := split(raw)
	if err != nil {
		return Target{}, err
	}
	written := u.Scheme
	driver, err := findDriver(&u)
	if err != nil {
		return Target{}, err
	}
	dialect := dialectOf(u.Scheme)
	t := Target{Driver: driver, Secrets: secrets, Foreign: dialect == nil}
	dialect = cmp.Or(dialect, &Dialect{})
	if err := dialect.translate(&u, written); err != nil {
		return Target{}, err
	}
	if !t.Foreign { // The translation may have led to another of the store's schemes.
		t.Driver, _ = backend.Lookup(u.Scheme)
	}
	if t.Driver.Port != 0 {
		if err := completeHosts(u.Hosts, t.Driver.Port, dialect.Sockets); err != nil {
			return Target{}, err
		}
	}
	_, query, _ := strings.Cut(asURL(unquote(raw)), "?")
	common, err := takeCommon(u.Params, t.Driver.Params, t.Driver.OtherParams, strings.Contains(query, "@"))
	if err == nil {
		err = opts.read(common)
	}
	if err != nil {
		return Target{}, err
	}
	if opts.PlainNames {
		if t.CheckPlain = t.Driver.CheckPlain; t.CheckPlain == nil {
			return Target{}, errors.New("this driver cannot tell which names are plain")
		}
	}
	t.URL, t.user = u, u.User
	if _, inFile := common["password_file"]; dialect.LonePassword && !inFile && u.Password == "" && u.User != "default" {
		t.URL.User, t.URL.Password = "", u.User
	}
	if err = t.readSecrets(common); err == nil {
		err = t.readMove(common, query, opts)
	}
	if err != nil {
		return Target{}, err
	}
	return t, nil
}

// Separator returns what the driver puts after the namespace.
func (t *Target) Separator() string { return cmp.Or(t.Driver.Separator, "/") }

// Address returns the scheme, the hosts and the path, for show.
func (t *Target) Address() string {
	address := t.URL.Scheme + "://" + strings.Join(t.URL.Hosts, ",")
	if path := strings.TrimPrefix(t.URL.Path, "/"); path != "" {
		address += "/" + path
	}
	return address
}

// NamesStore says whether a text starts as the URL of a registered driver does.
func NamesStore(text string) bool {
	u, err := split(text)
	if err == nil {
		_, err = findDriver(&u)
	}
	return err == nil
}

func (t *Target) readSecrets(common map[string]string) (err error) {
	u := &t.URL
	t.Secrets.Add(u.Password)
	for key, value := range u.Params {
		if IsSecret(key) {
			t.Secrets.Add(value)
		}
	}
	if path, ok := common["password_file"]; ok {
		if u.Password != "" {
			return errors.New("the URL has both a password and password_file")
		}
		latest, err := secret.Follow(func() (string, error) { return secret.ReadText(path) }, path)
		if err != nil {
			return fmt.Errorf("password_file: %w", err)
		}
		t.SetCredentials(func(context.Context) (user, password string, err error) { return "", latest(), nil })
		_, u.Password, _ = u.Credentials(context.Background())
	}
	if u.ReloadTLS, err = followTLS(common); u.ReloadTLS != nil {
		u.TLS = u.ReloadTLS()
	}
	return err
}

// SetCredentials makes get the source of the password, and of the user if it gives one.
func (t *Target) SetCredentials(get secret.Source) {
	secrets, written := t.Secrets, t.user
	t.URL.Credentials = func(ctx context.Context) (user, password string, err error) {
		user, password, err = get(ctx)
		secrets.Rotate(password)
		return cmp.Or(user, written), password, err
	}
}

// SetTLS replaces what the URL says of TLS.
func (t *Target) SetTLS(config *tls.Config) { t.URL.TLS, t.URL.ReloadTLS = config.Clone(), nil }
