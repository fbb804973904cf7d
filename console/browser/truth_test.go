package browser

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/console"
	"github.com/anylock/anylock/memory"
)

// A scene is a console on a store of its own, in a browser.
type scene struct {
	browser
	store  *memory.Store
	web    *anylock.Client
	url    string
	silent atomic.Bool // the console's server takes requests and answers none
}

func (b browser) scene(t *testing.T) *scene {
	s := &scene{browser: browser{t, b.ctx}, store: memory.New()}
	s.web = connect(t, s.store, "web-1")
	page := console.New(s.web, console.AllowUnlock())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.silent.Load() {
			<-r.Context().Done()
		}
		page.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *scene) open(fragment string) { s.do(chromedp.Navigate(s.url + "/" + fragment)) }

func TestThePageTellsTheTruth(t *testing.T) {
	b := openBrowser(t)
	for name, play := range map[string]func(*scene){
		"Once": onceIsShownAndFreed, "search": searchFindsWhatWasTyped, "many locks": theStuckAndTheContendedAreFound,
		"silence": silenceIsShown, "an empty store": anEmptyStoreIsNamed,
	} {
		t.Run(name, func(t *testing.T) { play(b.scene(t)) })
	}
}

func onceIsShownAndFreed(s *scene) {
	started, finish := make(chan string, 3), make(chan struct{})
	defer close(finish)
	for i := range 3 {
		host := fmt.Sprint("host-", i)
		go connect(s.T, s.store, host).Once(s.Context(), "report@today", time.Hour, func(context.Context) ([]byte, error) {
			started <- host
			<-finish
			return []byte("done"), nil
		})
	}
	first := <-started
	s.web.Once(s.Context(), "report@yesterday", time.Hour, func(context.Context) ([]byte, error) { return []byte("done"), nil })
	s.open("")
	s.shows("#waiting", "2")
	s.shows("#summary .held", "1\nlock held")
	s.shows("#locks", first)
	s.choose("finished")
	s.shows("#records", "report@yesterday")
	s.shows("#records", "4 bytes")
	s.fits("finished")

	s.open("#cmVwb3J0") // the lock "report", which is free
	s.shows("#related", "report@today")
	s.click("#related a")
	s.shows("#claims tr:last-child", "waiter 2")
	status, _ := s.web.OnceLocks().Inspect(s.Context(), "report@today")
	s.shows("#claims tr:first-child", status.Holders[0].ID)
	s.click("#claims button")
	s.shows("dialog", first)
	s.eval("history.back()")
	s.is("!document.querySelector('dialog').open")
	s.eval("history.forward()")
	s.shows("#name", "report@today")
	s.click("#claims button")
	s.click("#force")
	s.shows("#claims tr:first-child", <-started)

	holdSince(s.T, s.store, "report", "frozen-host", time.Hour)
	s.shows("#related", "frozen-host")
}

func searchFindsWhatWasTyped(s *scene) {
	names := []string{`tenant "acme" sync`, `C:\jobs\nightly`, "team 👩‍💻 oncall", "東京　在庫", "plain"}
	for _, name := range names {
		s.web.Lock(s.Context(), name, anylock.WithValue([]byte("value of "+name)))
	}
	go connect(s.T, s.store, "the-waiter").Lock(s.Context(), names[0])
	s.open("")
	for i, text := range append(names, "THE-WAITER", `value of C:\`) {
		s.search(text)
		s.is(fmt.Sprintf(`[...document.querySelectorAll('#locks a')].map(a => a.textContent).join() === %q`, names[i%len(names)]))
	}
	s.do(chromedp.Reload())
	s.shows("#place", "1 lock ·")
	s.click("#locks a")
	s.shows("#name", names[1])
	s.eval("history.back()")
	s.is(`search.value === 'value of C:\\' && search.checkVisibility()`)
}

func theStuckAndTheContendedAreFound(s *scene) {
	conn, _ := s.store.Connect(backend.Settings{Namespace: "anylock"})
	s.web.Lock(s.Context(), "prices", anylock.Shared())
	stuck := backend.Details{ID: "stuck", Limit: backend.Unlimited, TTL: time.Hour, Since: time.Now().Add(-9 * time.Hour), Owner: "stuck-reader"}
	conn.Acquire(s.Context(), []backend.Claim{{Name: "prices", Details: stuck}}, func(int, backend.Standing, error) {})
	for i := range 300 {
		holdSince(s.T, s.store, fmt.Sprint("old/", i), "batch", time.Hour)
	}
	long := strings.Repeat("n", 500)
	holdSince(s.T, s.store, long, strings.Repeat("o", 256), 2*time.Hour)
	s.web.Lock(s.Context(), "contended")
	go connect(s.T, s.store, "worker").Lock(s.Context(), "contended")
	s.open("")
	s.shows("#locks tr.long:first-child", "stuck-reader and 1 more")
	s.fits("long")
	s.is(`document.querySelector('#locks tr:nth-child(2)').offsetHeight < 80 && document.querySelector('#locks tr:nth-child(3)').offsetHeight < 45`)
	s.click("#next")
	s.shows("#place", "page 2 of 7")
	s.do(chromedp.Reload())
	s.shows("#place", "page 2 of 7")

	s.do(chromedp.EmulateViewport(375, 620))
	s.eval("scrollTo(0, 2000)")
	s.store.SetDown(true)
	s.shows("#trouble", "The store is down")
	s.is("scrollY > 1000 && trouble.getBoundingClientRect().top >= 0")
	s.store.SetDown(false)
	s.is(`document.getElementById('held-line').getAttribute('d').split('M').length > 2`)

	s.choose("waiters")
	s.shows("#place", "1 lock ·")
	s.shows("#locks", "contended")
	s.shows("#counting", "goroutines")
	s.choose("")
	s.search("nnn")
	s.shows("#locks tr:first-child", "nnn")
	s.click("#locks a")
	s.shows("#claims button", "Force")
	s.fits("long-lock")
}

func silenceIsShown(s *scene) {
	s.open("#q=nothing")
	s.shows("#health", " ms")
	s.shows("#no-locks", "No lock matches.")
	s.silent.Store(true)
	s.shows("#health.bad", "no answer")
	s.store.SetDown(true)
	s.silent.Store(false)
	s.shows("#no-locks", "The list was read")
}

func anEmptyStoreIsNamed(s *scene) {
	s.open("")
	s.shows("#no-locks", `Nothing is locked in the namespace "anylock"`)
	s.shows("#store", `"anylock"`)
	s.open("#c3RvY2svND") // cut short
	s.shows("#trouble", "This link is damaged")
	s.open("#lock=8.cmVwb3J0")
	s.shows("#name", "report")
	s.open("#lock=8.cmVw") // which by itself is "rep"
	s.shows("#trouble", "This link is damaged")
	s.open("#RvY2svND") // without its start
	s.shows("#no-claims", "may be damaged")
}
