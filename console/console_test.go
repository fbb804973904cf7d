package console_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/console"
	"github.com/anylock/anylock/memory"
)

func connect(t testing.TB, store *memory.Store, owner string) *anylock.Client {
	c, err := anylock.New(store, anylock.WithOwner(owner), anylock.WithDefaultTTL(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func ask(h http.Handler, method, url, from string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
	r.RemoteAddr = from + ":1234"
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	h.ServeHTTP(w, r)
	return w
}

func TestWhoIsAnswered(t *testing.T) {
	c := connect(t, memory.New(), "")
	plain, open := console.New(c), console.New(c, console.AllowUnlock())
	withToken, withHost := console.New(c, console.WithToken("secret")), console.New(c, console.WithHosts("admin.example"))
	const here, afar, unlock = "127.0.0.1", "192.0.2.1", "http://localhost/?view=unlock&key=eA&claim=eA"
	for name, test := range map[string]struct {
		got  *httptest.ResponseRecorder
		want int
	}{
		"loopback":          {ask(plain, "GET", "http://[::1]:7070/any/path", here), 200},
		"a rebound name":    {ask(plain, "GET", "http://evil.example/", here), 403},
		"from afar":         {ask(plain, "GET", "http://localhost/", afar), 403},
		"a listed host":     {ask(withHost, "GET", "http://admin.example:8443/", afar), 200},
		"another host":      {ask(withHost, "GET", "http://evil.example/", afar), 403},
		"the token":         {ask(withToken, "GET", "http://any.example/", afar, "Authorization", "Bearer secret"), 200},
		"a wrong token":     {ask(withToken, "GET", "http://localhost/", here, "Authorization", "Bearer secre"), 401},
		"an empty token":    {ask(console.New(c, console.WithToken("")), "GET", "http://localhost/", here), 401},
		"read-only":         {ask(plain, "POST", unlock, here, "X-Anylock", "1"), 403},
		"a release by GET":  {ask(open, "GET", unlock, here, "X-Anylock", "1"), 405},
		"a form":            {ask(open, "POST", unlock, here), 403},
		"another site":      {ask(open, "POST", unlock, here, "X-Anylock", "1", "Sec-Fetch-Site", "cross-site"), 403},
		"another origin":    {ask(open, "POST", unlock, here, "X-Anylock", "1", "Origin", "http://localhost:1"), 403},
		"a claim that went": {ask(open, "POST", unlock, here, "X-Anylock", "1"), 409},
		"no name":           {ask(plain, "GET", "http://localhost/?view=lock&key=!", here), 400},
	} {
		if test.got.Code != test.want {
			t.Errorf("%s: got %d, want %d", name, test.got.Code, test.want)
		}
	}
}

// BenchmarkSearch is a request for one page of a search among 100,000 locks.
func BenchmarkSearch(b *testing.B) {
	c := connect(b, memory.New(), "host")
	for i := range 100_000 {
		c.Lock(b.Context(), fmt.Sprint("order/", i))
	}
	h := console.New(c)
	matches := func() int {
		var page struct{ Matches int }
		json.Unmarshal(ask(h, "GET", "http://localhost/?view=locks&q=order/9&page=3", "127.0.0.1").Body.Bytes(), &page)
		return page.Matches
	}
	for matches() == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	for b.Loop() {
		if n := matches(); n != 11_111 {
			b.Fatalf("%d matches", n)
		}
	}
}

// A faultyConn loses the answers to its releases, or refuses to read.
type faultyConn struct {
	backend.Conn
	denied bool
}

func (c faultyConn) Release(ctx context.Context, claims []backend.Claim, _ backend.Report[bool]) error {
	return errors.Join(c.Conn.Release(ctx, claims, func(int, bool, error) {}), errors.New("connection reset"))
}

func (c faultyConn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	if c.denied {
		return backend.ErrDenied
	}
	return c.Conn.Inspect(ctx, names, report)
}

func connectFaulty(t *testing.T, store *memory.Store, denied bool) *anylock.Client {
	c, err := anylock.New(backend.Func(func(s backend.Settings) (backend.Conn, error) {
		conn, err := store.Connect(s)
		return faultyConn{conn, denied}, err
	}))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func TestAReleaseWhoseReplyWasLostIsLoggedAsDone(t *testing.T) {
	store := memory.New()
	holder := connect(t, store, "holder")
	holder.Lock(t.Context(), "x")
	status, _ := holder.Inspect(t.Context(), "x")
	var log strings.Builder
	h := console.New(connectFaulty(t, store, false), console.AllowUnlock(), console.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	w := ask(h, "POST", "http://localhost/?view=unlock&key=eA&claim="+base64.RawURLEncoding.EncodeToString([]byte(status.Holders[0].ID)), "127.0.0.1", "X-Anylock", "1")
	if w.Code != http.StatusNoContent || !strings.Contains(log.String(), "forced a release") {
		t.Errorf("got %d %s, and the log %s", w.Code, w.Body, &log)
	}
}

func TestARefusalIsNotAnOutage(t *testing.T) {
	w := ask(console.New(connectFaulty(t, memory.New(), true)), "GET", "http://localhost/?view=lock&key=eA", "127.0.0.1")
	if !strings.Contains(w.Body.String(), `"refused":true`) {
		t.Errorf("got %s", w.Body)
	}
}
