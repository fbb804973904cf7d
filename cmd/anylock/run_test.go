//go:build linux

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/anylock/anylock/internal/testing/relay"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func shell(t *testing.T, script string, flags ...string) *process {
	return start(t, append(append([]string{"run"}, flags...), "x", "--", "sh", "-c", script)...)
}

func TestTheCommandIsUntouched(t *testing.T) {
	c := useFolder(t)
	p := start(t, "run", "$(x) y", "--", "sh", "-c", `echo "$ANYLOCK_NAME|$ANYLOCK_TOKEN|$1|$2"; cat; exit 7`, "sh", "a  b", "-n")
	got := p.line()
	if want := fmt.Sprintf("$(x) y|%d|a  b|-n", storetest.Queue(t, c, "$(x) y", 0).Holders[0].Token); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	io.WriteString(p.input, "input")
	p.input.Close()
	contains(t, p.exits(7), "input")
}

func TestSignalsGoToTheCommandAndTheLockWaitsForIt(t *testing.T) {
	c := useFolder(t)
	for _, s := range []syscall.Signal{syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1} {
		p := shell(t, fmt.Sprintf(`trap 'echo caught; read line; exit 3' %d; echo ready; while :; do sleep 0.05; done`, s))
		p.line()
		p.Process.Signal(s)
		contains(t, p.line(), "caught")
		storetest.Busy(t, c, "x")
		p.input.Close()
		p.exits(3)
	}
	p := shell(t, "echo ready; exec sleep 600", "-n")
	p.line()
	p.Process.Signal(syscall.SIGTERM)
	p.exits(128 + int(syscall.SIGTERM))
}

func TestAnInterruptedWaitRunsNothingAndLeavesNothing(t *testing.T) {
	c := useFolder(t)
	storetest.Lock(t, c, "x")
	p := shell(t, "echo ran", "--ttl", "1h")
	storetest.Queue(t, c, "x", 1)
	p.Process.Signal(syscall.SIGTERM)
	if output := p.exits(128 + int(syscall.SIGTERM)); output != "" {
		t.Errorf("the command printed %q", output)
	}
	storetest.Queue(t, c, "x", 0)
}

// stubborn has a grandchild that ignores TERM, and prints its ID.
const stubborn = `trap 'echo term; exit' TERM; sh -c 'trap "" TERM; echo $$; exec sleep 600' & wait`

func TestALossEndsTheWholeGroup(t *testing.T) {
	c := useFolder(t)
	p := shell(t, stubborn, "--ttl", "30s")
	p.line()
	storetest.Must(t, c.ForceUnlock(t.Context(), "x", storetest.Queue(t, c, "x", 0).Holders[0].ID))
	contains(t, p.exits(70), "term")
}

func TestTheGroupIsGoneBeforeTheNextGrant(t *testing.T) {
	s := servers.Need(t, servers.Redis, servers.Options{})
	link, err := relay.Start(s.Nodes[0].Addr)
	storetest.Must(t, err)
	defer link.Close()
	p := shell(t, stubborn, "--ttl", "20s", "--url", s.URLVia(link.Addr())+"?timeout=1")
	grandchild, err := strconv.Atoi(p.line())
	storetest.Must(t, err)
	link.Silence()
	storetest.Lock(t, storetest.Open(t, s.URL()), "x")
	if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", grandchild)); err == nil && !strings.Contains(string(stat), ") Z ") {
		t.Errorf("the grandchild still runs: %s", stat)
	}
	p.exits(70)
}

func TestTheCommandDiesWithAKilledWrapper(t *testing.T) {
	useFolder(t)
	p := shell(t, "echo ready; exec sleep 600")
	p.line()
	p.Process.Kill()
	p.exits(-1)
}

func TestOncePer(t *testing.T) {
	useFolder(t)
	period := "8760h"
	if left := time.Until(time.Now().Round(8760 * time.Hour)); left < -4379*time.Hour { // the next tick is about to be the nearest
		period = "8000h"
	}
	shell(t, "exit 4", "--once-per", period).exits(4) // a failure does not count
	var hosts []*process
	for range 3 {
		hosts = append(hosts, shell(t, "echo ran", "--once-per", period))
	}
	output := ""
	for _, p := range hosts {
		output += p.exits(0)
	}
	if output != "ran\n" {
		t.Errorf("three hosts printed %q", output)
	}
}

func TestTheCommandHasTheTerminal(t *testing.T) {
	useFolder(t)
	bash := exec.CommandContext(storetest.Within(t), "bash", "--norc", "--noediting", "-i")
	bash.Env = append(os.Environ(), "A="+os.Args[0], "HISTFILE=/dev/null")
	terminal, err := pty.Start(bash)
	storetest.Must(t, err)
	defer bash.Wait()
	defer terminal.Close()
	var screen string
	after := func(keys, want string) {
		t.Helper()
		io.WriteString(terminal, keys)
		for buffer := make([]byte, 1024); !strings.Contains(screen, want); {
			n, err := terminal.Read(buffer)
			if screen += string(buffer[:n]); err != nil {
				t.Fatalf("%q never came:\n%s", want, screen)
			}
		}
		_, screen, _ = strings.Cut(screen, want)
	}
	const asks = `$A run x -- sh -c 'echo re""ady; read a; echo "got $a"; read a'`
	after(asks+"\n", "ready")
	after("\x1a", "Stopped") // Ctrl-Z
	after("fg\n", "read a'")
	after("one\n", "got one")
	after("\x03", "^C")
	after("", "bash")
	after("echo code $?\n", "code 130")

	after(`bash -c '$A run x -- sh -c "echo re\"\"ady; exec sleep 600"; true'`+"\n", "ready")
	after("\x03", "^C")
	after("", "bash")
	after("echo code $?\n", "code ")
	after("", "code 130") // the script has stopped too

	after(`bash -c '$A run x sh -c "echo re\"\"ady >&2; exec sleep 600" >/dev/null; true'`+"\n", "ready")
	after("\x03", "^C")
	after("", "bash")
	after("echo code $?\n", "code ")
	after("", "code 130")

	after(asks+" | cat; echo en''ded\n", "ready")
	after("two\n", "got two")
	after("\n", "ended")
}

func TestTickKeysAreStable(t *testing.T) {
	early := time.Date(2030, 1, 2, 8, 59, 58, 0, time.FixedZone("", 9*3600))
	for period, want := range map[time.Duration]string{time.Hour: "x@1h0m0s@2030-01-02T00:00:00Z", 24 * time.Hour: "x@24h0m0s@2030-01-02T00:00:00Z"} {
		if got := tickKey("x", period, early); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAfterASignalTheLockWaitsForTheWholeGroup(t *testing.T) {
	c := useFolder(t)
	p := shell(t, `sh -c 'trap "echo caught; read line; exit" TERM; echo $PPID; while :; do sleep 0.05; done'; true`)
	status := "/proc/" + p.line() + "/stat"
	p.Process.Signal(syscall.SIGTSTP) // with no terminal, only another signal ends that
	for ctx, stat := storetest.Within(t), []byte(nil); !strings.Contains(string(stat), ") T "); stat, _ = os.ReadFile(status) {
		storetest.Must(t, ctx.Err())
		time.Sleep(5 * time.Millisecond)
	}
	p.Process.Signal(syscall.SIGTERM)
	contains(t, p.line(), "caught")
	time.Sleep(200 * time.Millisecond)
	storetest.Busy(t, c, "x")
	p.input.Close()
	p.exits(128 + int(syscall.SIGTERM))
}
