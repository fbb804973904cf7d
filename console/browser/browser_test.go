package browser

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/console"
	"github.com/anylock/anylock/memory"
)

var screenshots = flag.String("screenshots", "", "a folder to save screenshots in")

type browser struct {
	*testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) browser {
	var path string
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if found, err := exec.LookPath(name); err == nil && path == "" {
			path = found
		}
	}
	if path == "" && os.Getenv("ANYLOCK_REQUIRE_SERVERS") == "1" && os.Getenv("ANYLOCK_SERVERS") != "docker" {
		t.Fatal("chromium is not on PATH; run scripts/install-servers")
	} else if path == "" {
		t.Skip("chromium is not on PATH")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.WSURLReadTimeout(time.Minute), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE "+farHost), chromedp.IgnoreCertErrors, chromedp.Flag("no-sandbox", os.Getuid() == 0))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return browser{t, ctx}
}

func (b browser) do(action chromedp.Action[chromedp.Void]) {
	b.Helper()
	get(b, action)
}

func get[T any](b browser, action chromedp.Action[T]) T {
	b.Helper()
	result, err := chromedp.Run(b.ctx, action)
	if err != nil {
		b.Fatal(err)
	}
	return result
}

// shows waits until the visible text of an element has want in it.
func (b browser) shows(selector, want string) {
	b.Helper()
	var text string
	for end := time.Now().Add(30 * time.Second); !strings.Contains(text, want); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(end) {
			b.Fatalf("%s shows %q, want %q in it", selector, text, want)
		}
		text = get(b, chromedp.Evaluate[string](fmt.Sprintf(`(e => e?.checkVisibility() ? e.innerText : '')(document.querySelector(%q))`, selector)))
	}
}

// is waits until an expression is true.
func (b browser) is(expression string) {
	b.Helper()
	for end := time.Now().Add(30 * time.Second); !get(b, chromedp.Evaluate[bool](expression)); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(end) {
			b.Fatalf("it stays false that %s", expression)
		}
	}
}

func (b browser) eval(script string) {
	b.Helper()
	b.do(chromedp.Evaluate[chromedp.Void](script))
}

func (b browser) search(text string) {
	b.Helper()
	quoted, _ := json.Marshal(text)
	b.eval(fmt.Sprintf(`search.value = %s; search.oninput()`, quoted))
}

func (b browser) choose(show string) {
	b.Helper()
	b.eval(fmt.Sprintf(`show.value = %q; show.onchange()`, show))
}

func (b browser) click(selector string) {
	b.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// fits checks that nothing needs scrolling sideways, in each look.
func (b browser) fits(page string) {
	b.Helper()
	for _, look := range []struct {
		name, scheme string
		width        int64
	}{{"phone", "light", 375}, {"tablet", "light", 768}, {"laptop", "light", 1061}, {"dark", "dark", 1120}, {"light", "light", 1120}} {
		b.do(chromedp.EmulateViewport(look.width, 620))
		if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}},
		}); err != nil {
			b.Fatal(err)
		}
		if get(b, chromedp.Evaluate[bool](`[...document.querySelectorAll('html, .card')].some(e => e.scrollWidth > e.clientWidth)`)) {
			b.Errorf("the %s page overflows in the look %q", page, look.name)
		}
		if *screenshots != "" {
			os.WriteFile(filepath.Join(*screenshots, page+"-"+look.name+".png"), get(b, chromedp.CaptureScreenshot()), 0o644)
		}
	}
}

// holdSince makes a claim as old as no test could wait for.
func holdSince(t *testing.T, store *memory.Store, name, owner string, age time.Duration) {
	conn, _ := store.Connect(backend.Settings{Namespace: "anylock"})
	d := backend.Details{ID: name, Limit: 1, TTL: time.Hour, Since: time.Now().Add(-age), Owner: owner}
	conn.Acquire(t.Context(), []backend.Claim{{Name: name, Details: d}}, func(int, backend.Standing, error) {})
}

func TestInChromium(t *testing.T) {
	b, store, ctx := openBrowser(t), memory.New(), t.Context()
	web, worker := connect(t, store, "web-1:4012"), connect(t, store, "worker-2:877")
	holdSince(t, store, "cron/nightly-report", "batch-1:2210", 47*time.Minute)
	web.Lock(ctx, "stock/42", anylock.WithValue([]byte("order 8841")))
	go worker.Lock(ctx, "stock/42")
	for _, c := range []*anylock.Client{web, worker} {
		c.Lock(ctx, "cache/prices", anylock.Shared())
		c.Lock(ctx, "exports", anylock.Permits(3))
	}
	for i := range 60 {
		worker.Lock(ctx, fmt.Sprint("order/", 8800+i))
	}

	logged := make(chan string, 1)
	mux := http.NewServeMux()
	mux.Handle("/admin/locks", console.New(web, console.AllowUnlock(), console.WithLogger(slog.New(slog.NewTextHandler(writer(logged), nil)))))
	server := httptest.NewServer(mux)
	defer server.Close()

	b.do(chromedp.Navigate(server.URL + "/admin/locks"))
	b.shows("#health", " ms")
	b.shows("#locks tr.long:first-child", "cron/nightly-report")
	b.shows("#waiting", "1")
	const evil = `<script>document.title='x'</script><img src=x>`
	worker.Lock(ctx, evil+strings.Repeat("long", 50))
	b.shows("#held", "65")
	b.fits("list")
	b.click("#next")
	b.shows("#place", "page 2 of 2")
	b.do(chromedp.SendKeys(chromedp.CSS("#search"), "<SCRIPT"))
	b.shows("#place", "1 lock ·")
	b.shows("#locks a", evil)
	b.fits("search")

	b.search("stock")
	b.shows("#locks tr:first-child", "stock/42")
	b.click("#locks a")
	b.shows("#claims tr:last-child", "worker-2:877")
	b.fits("lock")
	b.click("#claims button")
	b.shows("dialog", "web-1:4012 holds stock/42")
	b.shows("dialog", "may overlap")
	b.fits("confirm")
	b.click("#cancel")
	if s, _ := web.Inspect(ctx, "stock/42"); s.Holders[0].Owner != "web-1:4012" {
		t.Fatal("Cancel released the lock")
	}
	b.click("#claims button")
	b.click("#force")
	b.shows("#claims tr:first-child", "worker-2:877")
	if line := <-logged; !strings.Contains(line, "name=stock/42") || !strings.Contains(line, "owner=web-1:4012") {
		t.Errorf("the log has %q", line)
	}

	b.click("#lock > a")
	store.SetDown(true)
	b.shows("#trouble", "The store is down")
	b.fits("down")
	store.SetDown(false)
	b.shows("#health", " ms")
}

type writer chan string

func (w writer) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

func connect(t testing.TB, store *memory.Store, owner string) *anylock.Client {
	c, err := anylock.New(store, anylock.WithOwner(owner), anylock.WithDefaultTTL(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}
