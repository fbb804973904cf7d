package conformance

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
)

type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(p)
}

func noSecretInOutput(t *trial) {
	unreachable, driver := t.unreachable()
	scheme, rest, _ := strings.Cut(unreachable, "://")
	const marker = "hunter2-marker"
	for _, malformed := range []string{marker + "%zz", marker + "?x", "/#" + marker} {
		output := t.outputOfOpen(scheme + "://user:" + malformed + "@" + rest)
		t.expect(!strings.Contains(output, marker), "the password shows in: %s", output)
	}

	withParam := func(key, value string) string {
		separator := "?"
		if strings.Contains(unreachable, "?") {
			separator = "&"
		}
		return unreachable + separator + key + "=" + url.QueryEscape(value)
	}
	urls := map[string]func(secret string) string{
		"a password":    func(secret string) string { return scheme + "://user:" + secret + "@" + rest },
		"password_file": func(secret string) string { return withParam("password_file", t.file(secret)) },
	}
	for _, key := range driver.Params {
		if dsn.IsSecret(key) {
			urls[key] = func(secret string) string { return withParam(key, secret) }
		}
	}
	// No server can be made to quote a password, so the password is made a word that the
	// store's client says by itself.
	const word = "refused"
	accepted, provoked := 0, 0
	for form, with := range urls {
		output := t.outputOfOpen(with(marker))
		t.expect(!strings.Contains(output, marker), "%s shows in: %s", form, output)
		if !strings.Contains(output, anylock.ErrInvalid.Error()) { // a store may have no passwords at all
			accepted++
		}
		if strings.Contains(output, word) {
			provoked++
			output = t.outputOfOpen(with(word))
			t.expect(!strings.Contains(output, word), "%s that is %q shows in: %s", form, word, output)
		}
	}
	t.figure("errors_with_a_secret", float64(provoked))
	t.expect(provoked > 0 || accepted == 0 || len(t.store.Addrs) == 0,
		"no error says that the connection was %s; a driver must say why it cannot connect, and not only wait for its deadline", word)
}

// secretsCanRotate cannot change a server's password, so it changes the client's, from one that does not work.
func secretsCanRotate(t *trial) {
	target := t.place(t.store.URL)
	written := target.URL
	var rotated, asked atomic.Bool
	target.SetCredentials(func(ctx context.Context) (user, password string, err error) {
		if asked.Store(true); rotated.Load() {
			return written.Login(ctx)
		}
		if written.Password == "" {
			return "", "", anylock.ErrDenied
		}
		return written.User, "not-" + written.Password, nil
	})
	b, err := target.open()
	t.ok(err)
	c, err := anylock.New(b, anylock.WithNamespace(t.namespace), anylock.WithTimeout(timeout))
	t.ok(err)
	t.cleanup(func() { _ = c.Close() })
	_ = c.Ping(t.ctx) // Some stores take any password at first.
	rotated.Store(true)
	t.eventually(2*slack, func() error { return c.Ping(t.ctx) })
	t.free(c, "x")
	t.expect(asked.Load() || written.Password == "" || target.Foreign, "the driver never asked for the password")
}

// unreachable returns the store's URL without credentials, and with hosts at which
// nothing listens.
func (t *trial) unreachable() (string, backend.Driver) {
	target, err := dsn.Parse(t.store.URL, &dsn.Options{})
	t.ok(err)
	hosts := t.store.Addrs
	if target.Driver.Port != 0 {
		hosts = target.URL.Hosts
	}
	text, relays := t.relayed(hosts)
	defer func() {
		for _, r := range relays {
			r.Close()
		}
	}()
	base, query, _ := strings.Cut(text, "?")
	scheme, rest, _ := strings.Cut(base, "://")
	params := slices.DeleteFunc(strings.Split(query, "&"), func(param string) bool {
		key, _, _ := strings.Cut(param, "=")
		return dsn.IsSecret(key)
	})
	text = scheme + "://" + rest[strings.LastIndex(rest, "@")+1:] + "?" + strings.Join(params, "&")
	return strings.TrimSuffix(text, "?"), target.Driver
}

// outputOfOpen returns all that opening a URL logs and returns.
func (t *trial) outputOfOpen(url string) string {
	var output lockedBuffer
	log := slog.New(slog.NewTextHandler(&output, &slog.HandlerOptions{Level: slog.LevelDebug}))
	c, err := anylock.Open(t.ctx, url, anylock.WithLogger(log), anylock.WithTimeout(quick))
	if err == nil { // the store asks for no password
		err = c.Close()
	}
	output.Lock()
	defer output.Unlock()
	return fmt.Sprintf("%s%v %+v", output.String(), err, err)
}

// file returns the path of a temporary file with some text.
func (t *trial) file(text string) string {
	f, err := os.CreateTemp("", "anylock-")
	t.ok(err)
	t.cleanup(func() { _ = os.Remove(f.Name()) })
	_, err = f.WriteString(text)
	t.ok(cmp.Or(err, f.Close()))
	return f.Name()
}
