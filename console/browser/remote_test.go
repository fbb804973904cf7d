package browser

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/anylock/anylock/console"
	"github.com/anylock/anylock/memory"
)

const (
	token = "sixteen-characters"
	// These exist only in the test's own network namespaces.
	farHost, nearHost = "192.0.2.1", "192.0.2.2"
	roleVariable      = "ANYLOCK_TEST_ROLE"
)

func consoleWithALock(t *testing.T, opts ...console.Option) http.Handler {
	web := connect(t, memory.New(), "web-1")
	web.Lock(t.Context(), "stock/42")
	return console.New(web, append(opts, console.AllowUnlock())...)
}

// releases goes through the page at an address, which has the token as its password.
func (b browser) releases(scheme, address string) {
	b.do(chromedp.Navigate(scheme + "://operator:" + token + "@" + address))
	b.search("stock")
	b.shows("#place", "1 lock ·")
	b.click("#locks a")
	b.click("#claims button")
	b.click("#force")
	b.shows("#outcome", "Released the claim of web-1")
	b.shows("#no-claims", "Nobody holds")
}

func TestBehindATLSProxy(t *testing.T) {
	origin := httptest.NewServer(consoleWithALock(t, console.WithToken(token)))
	defer origin.Close()
	target, _ := url.Parse(origin.URL)
	// It rewrites the host and the path, as proxies do by default.
	proxy := httptest.NewTLSServer(http.StripPrefix("/ops/locks", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}))
	defer proxy.Close()
	openBrowser(t).releases("https", proxy.Listener.Addr().String()+"/ops/locks")
}

// TestFromAnotherNetworkNamespace runs itself twice more: as the browser in one namespace, and as the console in another.
func TestFromAnotherNetworkNamespace(t *testing.T) {
	as := func(role string, flags string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "unshare", flags, os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role), t.Output()
		return cmd
	}
	switch os.Getenv(roleVariable) {
	case "console":
		serveFar(t)
	case "browser":
		visitFar(t, as("console", "-n"))
	default:
		if err := exec.Command("unshare", "-rn", "ip", "link").Run(); err != nil && os.Getenv("ANYLOCK_REQUIRE_SERVERS") != "1" {
			t.Skip("needs unshare, ip and the right to make namespaces: ", err)
		}
		if output, err := as("browser", "-rn").Output(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
}

func ip(t *testing.T, commands ...string) {
	for _, command := range commands {
		if output, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput(); err != nil {
			t.Fatalf("ip %s: %v: %s", command, err, output)
		}
	}
}

func serveFar(t *testing.T) {
	ip(t, fmt.Sprint("link add name far type veth peer name near netns ", os.Getppid()), "address add "+farHost+"/24 dev far", "link set far up")
	for port, page := range map[string]http.Handler{"80": consoleWithALock(t, console.WithToken(token)), "81": consoleWithALock(t)} {
		listener, err := net.Listen("tcp", farHost+":"+port)
		if err != nil {
			t.Fatal(err)
		}
		go http.Serve(listener, page)
	}
	fmt.Println("ready")
	io.Copy(io.Discard, os.Stdin)
}

func visitFar(t *testing.T, server *exec.Cmd) {
	input, _ := server.StdinPipe()
	output, _ := server.StdoutPipe()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	defer server.Wait()
	defer input.Close()
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "ready\n" {
		t.Fatalf("the console said %q", line)
	}
	ip(t, "link set lo up", "address add "+nearHost+"/24 dev near", "link set near up")
	direct := http.Client{Transport: &http.Transport{}} // with no proxy
	for port, want := range map[string]int{"80": http.StatusUnauthorized, "81": http.StatusForbidden} {
		response, err := direct.Get("http://" + farHost + ":" + port)
		if err != nil {
			t.Fatal(err)
		}
		if response.Body.Close(); response.StatusCode != want {
			t.Errorf("without the token, port %s gave %s", port, response.Status)
		}
	}
	openBrowser(t).releases("http", farHost+"/")
}
