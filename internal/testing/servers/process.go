package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

// processRunner runs installed programs.
type processRunner struct{ software software }

func newProcessRunner(sw software) (runner, error) {
	if _, err := findProgram(sw.program, sw.install); err != nil {
		return nil, err
	}
	return processRunner{sw}, nil
}

// findProgram looks in ANYLOCK_PROGRAMS, where scripts/install-servers puts programs,
// on PATH, and then in the folder for daemons, which only root has on PATH.
func findProgram(name, install string) (string, error) {
	var candidates []string
	if dir := os.Getenv("ANYLOCK_PROGRAMS"); dir != "" {
		candidates = append(candidates, filepath.Join(dir, name))
	}
	if cache, err := os.UserCacheDir(); err == nil {
		folder := name
		if name == "initdb" || strings.HasPrefix(name, "pg_") {
			folder = "postgres"
		} else if name == "kube-scheduler" {
			folder = "kube-apiserver"
		}
		candidates = append(candidates, filepath.Join(cache, "anylock", "servers", folder, "bin", name))
	}
	for _, candidate := range append(candidates, name, "/usr/sbin/"+name) {
		if path, err := exec.LookPath(candidate); err == nil && !posesAsMySQL(path) {
			return path, nil
		}
	}
	return "", missing(name, install)
}

// posesAsMySQL detects the mysqld that MariaDB installs, a link to its own server.
func posesAsMySQL(path string) bool {
	target, _ := filepath.EvalSymlinks(path)
	return filepath.Base(path) == "mysqld" && filepath.Base(target) == "mariadbd"
}

func missing(what, install string) error {
	return fmt.Errorf("%w: %s not found; run scripts/install-servers, or install %s", ErrMissing, what, install)
}

func (r processRunner) start(_ context.Context, c command) (instance, error) {
	path, err := findProgram(c.argv[0], r.software.install)
	if err != nil {
		return nil, err
	}
	log, err := c.openLog()
	if err != nil {
		return nil, err
	}
	defer log.Close()

	p := &process{newExit(), exec.Command(path, c.argv[1:]...)}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = c.dir, log, log
	dieWithParent(p.cmd)
	if c.unprivileged && os.Getuid() == 0 {
		poseAsNobody(p.cmd)
	}
	started := make(chan error)
	go func() {
		// The kernel takes the thread that forked for the parent, so that
		// thread must live as long as the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		started <- err
		if err == nil {
			p.finish(p.cmd.Wait())
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

type process struct {
	*exit
	cmd *exec.Cmd
}

func (p *process) signal(s syscall.Signal) error { return p.cmd.Process.Signal(s) }

func (p *process) kill() error {
	select {
	case <-p.done:
		return nil
	default:
	}
	if err := p.killAll(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	<-p.done
	return nil
}
