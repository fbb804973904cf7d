//go:build unix

package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/move"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/internal/testing/worker"
)

const (
	root         = "../../.."
	firstRelease = "226d64a"
	// overTTL is longer than a worker's TTL.
	overTTL = 2500 * time.Millisecond
)

// programs are the paths of the worker's two builds.
type programs struct{ current, released string }

// build uses today's requirements for the first release too, so that they are compiled only once.
func build(t *testing.T) programs {
	dir := t.TempDir()
	run := func(in string, argv ...string) {
		cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
		cmd.Dir, cmd.Stderr = in, t.Output()
		if err := cmd.Run(); err != nil {
			t.Fatalf("%q: %v (the test needs a clone with its history)", argv, err)
		}
	}
	const source = "internal/testing/worker"
	run(root, "git", "archive", "--output", filepath.Join(dir, "release.tar"), firstRelease)
	run(dir, "tar", "-xf", "release.tar")
	run(root, "cp", "go.mod", "go.sum", dir)
	storetest.Must(t, os.CopyFS(filepath.Join(dir, source), os.DirFS(filepath.Join(root, source))))
	p := programs{filepath.Join(dir, "current"), filepath.Join(dir, "released")}
	run(root, "go", "build", "-buildvcs=false", "-o", p.current, "./"+source+"/main")
	run(dir, "go", "build", "-buildvcs=false", "-o", p.released, "./"+source+"/main")
	return p
}

// A fleet is three workers on one lock, one counter and one set of keys.
type fleet struct {
	*testing.T
	programs
	ledger  *Ledger
	members [3]*member
	started int
}

type member struct {
	name   string
	signal func(syscall.Signal)
	stop   func() error
}

// newFleet starts two workers of the first release and one of this.
func newFleet(t *testing.T, p programs, url string) *fleet {
	f := &fleet{T: t, programs: p, ledger: startLedger(t)}
	t.Cleanup(func() {
		for _, m := range f.members {
			if m != nil {
				m.signal(syscall.SIGKILL)
				m.stop()
			}
		}
		f.ledger.check(t)
	})
	for i, program := range []string{p.released, p.current, p.released} {
		f.start(i, program, url)
	}
	f.works()
	return f
}

// start runs the worker in the test's own process if there is no program, and it then gets no signals.
func (f *fleet) start(i int, program, url string) {
	f.started++
	name := fmt.Sprintf("worker %d (%s)", f.started, filepath.Base(program))
	if program == "" {
		ctx, cancel := context.WithCancel(context.Background())
		done := make(chan error, 1)
		go func() { done <- worker.Run(ctx, name, url, f.ledger.address) }()
		f.members[i] = &member{name, func(syscall.Signal) {}, func() error { cancel(); return <-done }}
		return
	}
	cmd := exec.Command(program, name, url, f.ledger.address)
	cmd.Stderr, cmd.Env = f.Output(), append(os.Environ(), "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	input, err := cmd.StdinPipe()
	storetest.Must(f, err)
	storetest.Must(f, cmd.Start())
	f.members[i] = &member{name, func(s syscall.Signal) { cmd.Process.Signal(s) }, func() error { input.Close(); return cmd.Wait() }}
}

// works waits until every worker has written to the counter and returned from Once.
func (f *fleet) works() {
	f.Helper()
	var writes, returns [3]int
	for i, m := range f.members {
		writes[i], returns[i] = f.ledger.progress(m.name)
	}
	for i, m := range f.members {
		storetest.Eventually(f, m.name+" works", func() bool {
			w, r := f.ledger.progress(m.name)
			return w >= writes[i]+3 && r >= returns[i]+3
		})
	}
}

func (f *fleet) replace(i int, program, url string, kill bool) {
	f.Helper()
	m := f.members[i]
	if f.members[i] = nil; kill {
		m.signal(syscall.SIGKILL)
	}
	if err := m.stop(); err != nil && !kill {
		f.Errorf("%s: %v", m.name, err)
	}
	f.start(i, program, url)
	f.works()
}

// rollOut gives each worker a URL in turn. While both kinds run, it kills one, pauses one and cuts each of some stores.
func (f *fleet) rollOut(url string, cut ...*store) {
	f.Helper()
	for i := range f.members {
		f.replace(i, f.current, url, i == 1)
		if i < len(cut) {
			cut[i].cut(overTTL)
			f.works()
		}
		if i == 0 && len(cut) > 0 {
			paused := f.members[f.started%2]
			paused.signal(syscall.SIGSTOP)
			time.Sleep(overTTL)
			paused.signal(syscall.SIGCONT)
			f.works()
		}
	}
}

func (f *fleet) plan(from, to string) move.URLs {
	f.Helper()
	urls, err := move.Plan(f.Context(), from, to, move.Flags{})
	storetest.Must(f, err)
	return urls
}

// copy first waits for the claims of killed workers to expire, as an operator would.
func (f *fleet) copy(during string) {
	f.Helper()
	storetest.Eventually(f, "no old-only claim is left", func() bool {
		r, err := move.Status(f.Context(), during, move.Flags{})
		return err == nil && !strings.Contains(fmt.Sprint(r.Lone), string(move.OldOnlyClient))
	})
	p, err := move.Copy(f.Context(), during, move.Flags{}, func(move.Progress) {})
	if storetest.Must(f, err); p.Copied == 0 {
		f.Errorf("nothing was copied: %+v", p)
	}
}

// move returns the "after" URL.
func (f *fleet) move(from, to string, cut ...*store) string {
	f.Helper()
	urls := f.plan(from, to)
	f.rollOut(urls.During, cut...)
	f.copy(urls.During)
	f.rollOut(urls.After, cut...)
	return urls.After
}
