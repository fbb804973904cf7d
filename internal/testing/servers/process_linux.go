package servers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Pdeathsig: syscall.SIGKILL,
		// When a shell exits, the kernel hangs up on each process group of its
		// that has a stopped member. That must not be the test's.
		Setpgid: true,
	}
}

func (p *process) pause() error {
	if err := p.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	// Until every thread has seen the signal, one could still answer a request.
	for {
		var info unix.Siginfo
		err := unix.Waitid(unix.P_PID, p.cmd.Process.Pid, &info, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
		if !errors.Is(err, unix.EINTR) {
			p.signalChildren(syscall.SIGSTOP)
			return err
		}
	}
}

func (p *process) resume() error {
	p.signalChildren(syscall.SIGCONT)
	return p.cmd.Process.Signal(syscall.SIGCONT)
}

func (p *process) killAll() error {
	_ = p.pause() // so that it makes no more children
	// PostgreSQL does not start again while an old worker still has its shared memory.
	for _, pid := range p.signalChildren(syscall.SIGKILL) {
		for isRunning(pid) {
			time.Sleep(time.Millisecond)
		}
	}
	return p.cmd.Process.Kill()
}

// isRunning is false for a zombie, which a dead child stays while its parent is stopped.
func isRunning(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err == nil && !strings.Contains(string(status), "\nState:\tZ")
}

// signalChildren is for PostgreSQL, whose workers leave its process group. The
// process must be stopped, so that none of their IDs can have been reused.
func (p *process) signalChildren(signal syscall.Signal) (pids []int) {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", p.cmd.Process.Pid))
	for _, child := range strings.Fields(string(children)) {
		if pid, err := strconv.Atoi(child); err == nil {
			_ = syscall.Kill(pid, signal)
			pids = append(pids, pid)
		}
	}
	return pids
}

// poseAsNobody shows the program another user ID. It can still read root's cache
// folder, where it is installed.
func poseAsNobody(cmd *exec.Cmd) {
	ids := []syscall.SysProcIDMap{{ContainerID: nobody, HostID: 0, Size: 1}}
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
	cmd.SysProcAttr.UidMappings, cmd.SysProcAttr.GidMappings = ids, ids
}
