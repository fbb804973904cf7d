//go:build linux

package main

import (
	"bufio"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

// TestMain makes the command of the process, if it is started as that.
func TestMain(m *testing.M) {
	if os.Getenv("ANYLOCK_TEST_MAIN") != "" {
		main()
	}
	os.Setenv("ANYLOCK_TEST_MAIN", "1")
	os.Setenv("GORACE", "atexit_sleep_ms=0")
	m.Run()
}

// useFolder gives the test's commands a store of their own, and returns a client of it.
func useFolder(t *testing.T) *anylock.Client {
	url := "file://" + t.TempDir() + "?timeout=20"
	t.Setenv("ANYLOCK_URL", url)
	return storetest.Open(t, url)
}

type process struct {
	*exec.Cmd
	t      *testing.T
	input  io.WriteCloser
	output *bufio.Reader
	errors strings.Builder
}

func start(t *testing.T, args ...string) *process {
	p := &process{Cmd: exec.CommandContext(t.Context(), os.Args[0], args...), t: t}
	output, w, _ := os.Pipe()
	defer w.Close()
	t.Cleanup(func() { output.Close() })
	p.input, _ = p.StdinPipe()
	p.Stdout, p.Stderr, p.output = w, &p.errors, bufio.NewReader(output)
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the terminal of whoever runs the tests
	storetest.Must(t, p.Start())
	return p
}

func (p *process) line() string {
	line, _ := p.output.ReadString('\n')
	return strings.TrimSpace(line)
}

// exits returns the rest of the output, which ends when all who share it have gone.
func (p *process) exits(code int) string {
	p.t.Helper()
	rest, _ := io.ReadAll(p.output)
	if p.Wait(); p.ProcessState.ExitCode() != code {
		p.t.Errorf("%q exited with %d, want %d: %s", p.Args[1:], p.ProcessState.ExitCode(), code, p.errors.String())
	}
	return string(rest)
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

func TestExitCodes(t *testing.T) {
	storetest.Lock(t, useFolder(t), "held", anylock.Shared())
	script := filepath.Join(t.TempDir(), "no-shebang")
	storetest.Must(t, os.WriteFile(script, []byte("exit $1\n"), 0o700))
	down := "redis://u:hunter2@" + servers.Addresses(t, 1)[0]
	for line, code := range map[string]int{
		"run x -- true": 0, "run x -- false": 1, "run -n -s held -- true": 0, "run --permits 2 --fair -n held -- true": 0,
		"run -n held -- true": 75, "run -w 0.2 held -- true": 75, "run -n -E 9 held -- true": 9,
		"run --max-hold 100ms x -- sleep 600": 70, "run x -- no-such-command": 127, "run x -- /dev/null": 126,
		"run --url " + down + " x -- true": 69, "list --url " + down: 69, "compare " + down: 69,
		"run x true": 0, "run x --": 64, "run --ttl 1ms x -- true": 64, "run -w soon x -- true": 64, "run --permits 0 x -- true": 64,
		"run --url= x -- true": 64, "inspect": 64, "unlock x": 64, "nonsense": 64, "help nonsense": 64, "help": 0, "help raft remove": 0, "run x -- " + script + " 7": 7,
		"raft remvoe x": 64, "--version": 0, "run -x x -- true": 0, "inspect x " + down: 64, down: 64,
		"inspect x valkey://hunter2@h": 64, "inspect x u:hunter2@tcp(h)/db": 64, "list --json=password=hunter2": 64, "inspect x redis://h?pass=hunter2": 64,
		"unlock x --claim gone": 1, "console --listen :0": 64, "version": 0, "completion bash": 0, "schema postgres": 0,
	} {
		p := start(t, strings.Fields(line)...)
		if output := p.exits(code); strings.Contains(output+p.errors.String(), "hunter2") {
			t.Errorf("%s shows the password", line)
		}
	}
}

func TestWithoutAStoreItSaysThatTheLockIsLocal(t *testing.T) {
	t.Setenv("ANYLOCK_URL", "")
	os.Unsetenv("ANYLOCK_URL")
	t.Setenv("XDG_CACHE_HOME", filepath.Join(t.TempDir(), "a b?%"))
	p := start(t, "run", "x", "--", os.Args[0], "run", "-n", "x", "--", "true")
	p.exits(75)
	contains(t, p.errors.String(), "this machine only")
}

func TestListInspectAndUnlock(t *testing.T) {
	c := useFolder(t)
	const name = "evil\x1b[2J\u009b\xff"
	held := storetest.Lock(t, c, name, anylock.WithValue([]byte("\a")))
	storetest.Lock(t, c, "plain")
	listed, inspected, asJSON := start(t, "list").exits(0), start(t, "inspect", name).exits(0), start(t, "list", "evil", "--json").exits(0)
	contains(t, listed, `"evil\x1b[2J\u009b\xff"`, "plain", fmt.Sprint(held.Token()))
	if strings.ContainsAny(listed+inspected+asJSON, "\x1b\u009b\a") {
		t.Errorf("the output has a control character: %q", listed+inspected+asJSON)
	}
	var locks []lock
	storetest.Must(t, json.Unmarshal([]byte(asJSON), &locks))
	if len(locks) != 1 || string(locks[0].NameBytes) != name || locks[0].Holders[0].Token != held.Token() {
		t.Fatalf("the JSON is %s", asJSON)
	}
	contains(t, inspected, locks[0].Holders[0].ID)
	start(t, "unlock", name, "--claim", locks[0].Holders[0].ID).exits(0)
	contains(t, start(t, "inspect", name).exits(0), "is free")
	contains(t, start(t, "schema").exits(0), "CREATE TABLE IF NOT EXISTS anylock_claims", "InnoDB", "anylock_fences")
}

func TestSchemaMakesAllTables(t *testing.T) {
	my, pg := servers.Need(t, servers.MySQL, servers.Options{}), servers.Need(t, servers.Postgres, servers.Options{})
	for dialect, source := range map[string][2]string{
		"mysql":    {"mysql", fmt.Sprintf("%s:%s@tcp(%s)/anylock?multiStatements=true", my.User, my.Password, my.Addrs()[0])},
		"postgres": {"pgx", pg.URL()},
	} {
		db, err := sql.Open(source[0], source[1])
		storetest.Must(t, err)
		defer db.Close()
		schema := start(t, "schema", dialect).exits(0)
		for _, statement := range []string{schema, schema, "SELECT * FROM anylock_fences, anylock_results"} {
			_, err = db.Exec(statement)
			storetest.Must(t, err)
		}
	}
}

func TestCompareLeavesTheStoreClean(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("ANYLOCK_URL", "file://"+dir)
	p := start(t, "compare")
	contains(t, p.exits(0), "1:file", "promises/02_tokens_rise", "hot_per_s")
	contains(t, p.errors.String(), "1:file recipes/once_runs_once ok")
	if left, _ := os.ReadDir(dir); len(left) > 1 { // Open's own namespace
		t.Errorf("left behind: %v", left)
	}
}

func TestConsoleServesUntilASignal(t *testing.T) {
	t.Setenv("ANYLOCK_URL", "redis://"+servers.Addresses(t, 1)[0]) // which is down
	t.Setenv("ANYLOCK_CONSOLE_TOKEN", "sixteen characters")
	p := start(t, "console", "--listen", "127.0.0.1:0")
	_, address, _ := strings.Cut(p.line(), "http://")
	for user, want := range map[string]int{"": 401, "me:sixteen%20characters@": 200} {
		response, err := http.Get("http://" + user + address)
		storetest.Must(t, err)
		if response.Body.Close(); response.StatusCode != want {
			t.Errorf("got %s, want %d", response.Status, want)
		}
	}
	p.Process.Signal(syscall.SIGTERM)
	p.exits(0)
}
