//go:build unix

package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// leftoverWait lets what outlives the command end by itself, as the tee of a pipe does.
const leftoverWait = time.Second

func passedSignals() []os.Signal {
	return append(stopSignals(), syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGCONT)
}

// A supervisor sees a job to its end.
type supervisor struct {
	*runner
	*job
	tty terminal

	stopping    bool // a signal has asked the job to end
	interrupted bool // Ctrl-C has ended the command, which had the terminal
	terminated  bool // every process has had TERM
	killTime    <-chan time.Time
}

// supervise runs a command in a process group of its own, and returns how it ended once all that it has
// started is gone. It stops them when held ends.
func (r *runner) supervise(ctx context.Context, child *exec.Cmd, held context.Context) (exit, error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, passedSignals()...)
	defer signal.Stop(signals)
	if err := ctx.Err(); err != nil { // a signal came with the grant
		return exit{}, err
	}

	// The kernel takes the thread that forked for the parent whose death it signals.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	tty := openTerminal(r.front)
	defer tty.close()
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if tty.wanted() {
		child.SysProcAttr.Foreground, child.SysProcAttr.Ctty = true, tty.fd
	}
	dieWithParent(child.SysProcAttr)
	// SIGTTOU is ignored to take the terminal back, but the child must not inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTTOU)
	child, err := launch(child)
	signal.Ignore(syscall.SIGTTOU)
	if err != nil {
		if child.SysProcAttr.Foreground {
			tty.give(r.front.group)
		}
		return exit{}, cannotRun(err)
	}
	defer tty.reclaim(child.Process.Pid)
	s := &supervisor{runner: r, job: watchJob(child.Process.Pid), tty: tty}
	return s.await(signals, held), nil
}

// launch gives a script that has no #! line to the shell, as execvp(3) does.
func launch(child *exec.Cmd) (*exec.Cmd, error) {
	if err := child.Start(); !errors.Is(err, syscall.ENOEXEC) {
		return child, err
	}
	shell := exec.Command("/bin/sh", append([]string{"--", child.Path}, child.Args[1:]...)...)
	shell.Stdin, shell.Stdout, shell.Stderr, shell.Env, shell.SysProcAttr = child.Stdin, child.Stdout, child.Stderr, child.Env, child.SysProcAttr
	return shell, shell.Start()
}

func (s *supervisor) holds() bool { return s.lost() == nil }

func (s *supervisor) await(signals <-chan os.Signal, held context.Context) exit {
	go func() { // The lock may be lost while the job is suspended.
		for cause := range s.stops {
			s.tty.follow(s.group, cause, s.holds)
		}
	}()
	ended := s.ended
	var look, leftovers <-chan time.Time
	for {
		select {
		case sig := <-signals:
			s.pass(sig.(syscall.Signal))
		case <-held.Done():
			s.stopForLoss(signals)
			return exit{}
		case <-s.front.life.Done():
			s.kill()
			return exit{code: exitSignal + int(syscall.SIGKILL)}
		case <-s.killTime:
			s.kill()
		case <-ended:
			s.interrupted = s.status.Signaled() && s.status.Signal() == syscall.SIGINT && !s.stopping && s.tty.isWith(s.group)
			ended, look, leftovers = nil, time.After(0), time.After(leftoverWait)
		case <-leftovers:
			s.stopLeftovers()
		case <-look:
			if !s.holds() {
				s.stopForLoss(signals)
			} else if s.alive() && (!s.leave || s.stopping || s.interrupted) {
				look = time.After(pollInterval)
				continue
			}
			return exit{code: exitCodeOf(s.status), interrupted: s.interrupted}
		}
	}
}

func (s *supervisor) pass(sig syscall.Signal) {
	switch {
	case sig == syscall.SIGCONT && !s.holds():
	case sig == syscall.SIGTERM:
		s.signalAll(sig)
		s.terminated = true
	default:
		s.signalGroup(sig)
	}
	if slices.Contains(stopSignals(), os.Signal(sig)) && s.holds() {
		s.stopping = true
		s.signalAll(syscall.SIGCONT) // or a stopped job would never see it
		if s.killAfter.set && s.killTime == nil {
			s.killTime = time.After(s.killAfter.Duration)
		}
	}
}

// stopLeftovers deals with processes that have outlived the command. Those that a signal has asked to
// end may take their time, since the lock is kept for them.
func (s *supervisor) stopLeftovers() {
	grace := s.killAfter
	switch {
	case s.terminated:
	case s.stopping || s.interrupted:
		signalDescendants(syscall.SIGTERM, s.group)
	default:
		go warn("stopping what the command has left in the background, before the lock is released; -o would let it run on") // stderr may block
		s.signalAll(syscall.SIGTERM)
		if !grace.set {
			grace = seconds{Duration: 15 * time.Second, set: true}
		}
	}
	if grace.set && s.killTime == nil {
		s.killTime = time.After(grace.Duration)
	}
}

func (s *supervisor) stopForLoss(signals <-chan os.Signal) {
	lostAt := time.Now()
	if s.signalAll(syscall.SIGTERM); lostAt.Before(s.safeUntil(lostAt)) {
		s.signalAll(syscall.SIGCONT) // A suspended job may clean up too.
	}
	for s.alive() && s.front.life.Err() == nil && time.Now().Before(s.safeUntil(lostAt)) {
		select {
		case sig := <-signals:
			s.signalGroup(sig.(syscall.Signal))
		case <-time.After(min(pollInterval, time.Until(s.safeUntil(lostAt)))):
		}
	}
	s.kill()
}

// passInterrupt gives a Ctrl-C that only the command saw to the script that started
// this process. A shell stops only if its child dies of the signal too.
func passInterrupt() { raiseInterrupt(0) }

// raiseInterrupt takes a process ID, or 0 for this process's group.
func raiseInterrupt(pid int) {
	signal.Reset(syscall.SIGINT)
	_ = syscall.Kill(pid, syscall.SIGINT)
	time.Sleep(time.Second)
}
