//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestFlocksFormsAndFlags(t *testing.T) {
	storetest.Lock(t, useFolder(t), "/var/lock/held", anylock.Shared())
	t.Setenv("SHELL", "")
	for line, code := range map[string]int{
		"--nonblock|--conflict-exit-code|123|/var/lock/held|true": 123, "--no-fork|--nb|-E123|/var/lock/held|true": 123,
		"--timeout|.1|--conflict-exit-code=5|/var/lock/held|true": 5, "--shared|/var/lock/held|sh|-c|exit 7": 7,
		"-sxn|/var/lock/held|true": 75, "-e|-s|-n|-w|9|/var/lock/held|true": 0, "/var/lock/held|-n|--|true": 75,
		"-oF|x|-c|exit 3": 3, "x|--command|exit 4": 4, "-c|exit 5|x": 5, "--verbose|--|-x|test|-n|-w": 0, "-V": 0, "x|--help": 0,
		"--once-per|1d|x|false": 1, "--once|k|--keep|1d12h|x|false": 1,
		"x|-c|true|extra": 64, "-n|9": 64, "-u|x|true": 64, "x|--nonsense|true": 64, "--keep|1h|x|true": 64, "--once=|x|true": 64, "--permits|2|-s|x|true": 64,
	} {
		start(t, strings.Split("run|"+line, "|")...).exits(code)
	}
	output, err := exec.Command("sh", "-c", `"$0" run x sh -c 'echo three >&3' 3>&1`, os.Args[0]).Output()
	storetest.Must(t, err)
	contains(t, string(output), "three")
}

// escapee ignores TERM in a session of its own, and prints its ID. Its parent is gone at once.
const escapee = `(setsid sh -c 'trap "" TERM; echo $$; exec sleep 600 >&- 2>&-' &); `

func runs(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestNoDescendantOutlivesTheLock(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(p *process, keeper int)
		code int
	}{
		"a normal exit":   {func(p *process, _ int) { p.input.Close() }, 1},
		"TERM":            {func(p *process, _ int) { p.Process.Signal(syscall.SIGTERM) }, 143},
		"KILL":            {func(p *process, _ int) { syscall.Kill(-p.Process.Pid, syscall.SIGKILL) }, -1},
		"a killed keeper": {func(_ *process, keeper int) { syscall.Kill(keeper, syscall.SIGKILL) }, 137},
	} {
		t.Run(name, func(t *testing.T) {
			locks := useFolder(t)
			p := shell(t, "echo $PPID; "+escapee+"read line", "--kill-after", "0.2", "--ttl", "5s")
			keeper, _ := strconv.Atoi(p.line())
			pid, err := strconv.Atoi(p.line())
			storetest.Must(t, err)
			c.end(p, keeper)
			if storetest.Lock(t, locks, "x"); runs(pid) {
				syscall.Kill(pid, syscall.SIGKILL)
				t.Error("it runs under the next holder")
			}
			p.exits(c.code)
		})
	}
}

func TestCloseLetsADaemonRunOn(t *testing.T) {
	useFolder(t)
	p := shell(t, escapee, "-o")
	pid, err := strconv.Atoi(p.line())
	storetest.Must(t, err)
	defer syscall.Kill(pid, syscall.SIGKILL)
	p.exits(0)
	if start(t, "run", "-n", "x", "true").exits(0); !runs(pid) {
		t.Error("it was stopped")
	}
}

func TestTheCallersOtherChildrenAndPipesAreLeftAlone(t *testing.T) {
	useFolder(t)
	for script, want := range map[string]string{
		`exec > >(sleep 0.3; cat); exec "$0" run x echo logged`:                                        "logged\n",
		`"$0" run --once k x -c 'sleep 600 >&- 2>&- &' 2>&1 | true; "$0" run -n --once k x echo again`: "",
	} {
		if output, err := exec.Command("bash", "-c", script, os.Args[0]).Output(); err != nil || string(output) != want {
			t.Errorf("%s gave %q and %v", script, output, err)
		}
	}
}

func TestMaxHoldLeavesTimeToCleanUp(t *testing.T) {
	useFolder(t)
	// The step has a process group of its own, and the clean-up takes more than a twentieth of the TTL.
	contains(t, shell(t, `trap 'sleep 2; echo cleaned' TERM; timeout 600 sleep 600`, "--max-hold", "2s", "--ttl", "30s").exits(70), "cleaned")
}

func TestANestedCommandGetsOneTERM(t *testing.T) {
	useFolder(t)
	// The loop is of builtins, so that each TERM is handled as it comes.
	p := start(t, "run", "x", os.Args[0], "run", "y", "bash", "-c", `trap 'echo term' TERM; echo ready; until read line; do :; done`)
	p.line()
	p.Process.Signal(syscall.SIGTERM)
	contains(t, p.line(), "term")
	time.Sleep(300 * time.Millisecond)
	if fmt.Fprintln(p.input); p.exits(0) != "" {
		t.Error("it had a second one")
	}
}

func TestASignalReachesTheCommandDuringItsGrace(t *testing.T) {
	c := useFolder(t)
	p := shell(t, `trap 'echo term' TERM; trap 'echo quitting; exit' USR1; echo ready; while :; do sleep 0.05; done`, "--ttl", "1h", "--max-hold", "2s")
	p.line()
	contains(t, p.line(), "term")
	storetest.Busy(t, c, "x")
	p.Process.Signal(syscall.SIGUSR1)
	contains(t, p.exits(70), "quitting")
}

func TestLeftoversAreStoppedThoughStderrIsFull(t *testing.T) {
	locks := useFolder(t)
	unread, stderr, err := os.Pipe()
	storetest.Must(t, err)
	defer stderr.Close()
	run := exec.CommandContext(t.Context(), os.Args[0], "run", "x", "-c", "yes >&2 &")
	run.Stderr = stderr
	storetest.Must(t, run.Start())
	_, err = unread.Read(make([]byte, 1))
	storetest.Must(t, err)
	storetest.Lock(t, locks, "x")
	unread.Close()
	storetest.Must(t, run.Wait())
}

func TestNestedRuns(t *testing.T) {
	c, other := useFolder(t), "file://"+t.TempDir()+"?timeout=20"
	t.Setenv("A", os.Args[0])
	for _, test := range []struct {
		outer, inner string
		code         int
		says         string
	}{
		{"", "x", 75, "--reenter lets it in"},
		{"", "y $A run x", 75, "the one that encloses it"},
		{"-s", "--reenter x", 75, "cannot be re-entered"},
		{"--once=k", "--once=k --reenter x", 75, `"x@k"`},
		{"", "--reenter x sh -c 'test $ANYLOCK_TOKEN = $0' $ANYLOCK_TOKEN &&", 0, ""},
		{"-s", "-s x", 0, ""},
		{"-o", "--reenter x", 0, ""},
		{"--url=" + other, "x", 75, "the one that encloses it"},
		{"", "--url=" + other + " x", 0, ""},
	} {
		p := shell(t, "$A run "+test.inner+" true", strings.Fields(test.outer)...)
		p.exits(test.code)
		contains(t, p.errors.String(), test.says)
	}
	p := shell(t, "echo ready; read line; $A run --reenter x echo ran; echo $?", "--ttl", "1h")
	p.line()
	storetest.Must(t, c.ForceUnlock(t.Context(), "x", storetest.Queue(t, c, "x", 0).Holders[0].ID))
	if p.input.Close(); p.exits(70) != "70\n" {
		t.Error("it re-entered a lock that was lost")
	}
}

// watched starts a run whose messages are among its output.
func watched(t *testing.T, args string) *process {
	p := start(t, "run", "outer", "-c", `exec "`+os.Args[0]+`" run `+args+" 2>&1")
	t.Cleanup(func() {
		p.Process.Signal(syscall.SIGTERM)
		p.Wait()
	})
	return p
}

func TestAWaitIsExplained(t *testing.T) {
	useFolder(t)
	storetest.Lock(t, storetest.Open(t, os.Getenv("ANYLOCK_URL")+"&owner=web-7"), "x")
	p := start(t, "run", "-w", "0.5", "x", "true")
	if p.exits(75); strings.Contains(p.errors.String(), "waiting") {
		t.Errorf("it talks though nobody watches: %s", &p.errors)
	}
	contains(t, p.errors.String(), "held by web-7 for")
	contains(t, watched(t, "--verbose x true").line(), `waiting for "x", held by web-7`)
}

func TestAStoreThatRefusesWritesIsReported(t *testing.T) {
	useFolder(t)
	s := servers.Need(t, servers.Redis, servers.Options{})
	admin := redis.NewClient(&redis.Options{Addr: s.Addrs()[0]})
	defer admin.Close()
	storetest.Must(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
	contains(t, watched(t, "--url "+s.URL()+"?timeout=20 x true").line(), "OOM")
}

func TestOnceResultsAndForget(t *testing.T) {
	c := useFolder(t)
	job := func(name string) *process {
		return start(t, "run", "--once", "monday", "--verbose", name, "echo", "ran")
	}
	contains(t, job("a").exits(0)+job("b").exits(0), "ran\nran\n")
	if again := job("a"); again.exits(0) != "" || !strings.Contains(again.errors.String(), "skipped, since a@monday was done by ") {
		t.Errorf("the second run said: %s", &again.errors)
	}
	contains(t, start(t, "results").exits(0), "a@monday", "b@monday")
	start(t, "forget", "monday").exits(1)
	start(t, "forget", "tuesday").exits(1)
	start(t, "forget", "b@monday").exits(0)
	start(t, "forget", "monday").exits(0)
	contains(t, start(t, "results", "--json").exits(0), "[]")
	contains(t, job("a").exits(0), "ran")

	stuck := shell(t, "echo ready; read line", "--once", "k", "--ttl", "1h")
	stuck.line()
	list := start(t, "list", "x*")
	contains(t, list.exits(0)+list.errors.String(), "\nx ", "list --once")
	contains(t, start(t, "list", "--once").exits(0), "x@k")
	status, err := c.OnceLocks().Inspect(t.Context(), "x@k")
	storetest.Must(t, err)
	contains(t, start(t, "inspect", "--once", "x@k").exits(0), status.Holders[0].ID)
	start(t, "unlock", "--once", "x@k", "--claim", status.Holders[0].ID).exits(0)
	stuck.input.Close()
	stuck.exits(70)
}

func TestAnOddStartOfOncePerIsNamed(t *testing.T) {
	for clock, want := range map[string]string{"00:01": "", "23:30": "", "04:00": "", "11:30": "midpoint", "12:30": "midpoint", "15:00": "coming boundary"} {
		at, _ := time.Parse(time.DateOnly+" 15:04", "2030-01-02 "+clock)
		r := runner{runFlags: &runFlags{oncePer: seconds{Duration: 24 * time.Hour}}, start: at, talks: true}
		if got := r.oddStart("key"); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("at %s it says %q", clock, got)
		}
	}
}
