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

	"github.com/anylock/anylock"
)

// supervise runs a command in a process group of its own and returns how it ended.
// When held ends, the group has grace to stop, and is then killed.
func supervise(ctx context.Context, child *exec.Cmd, held context.Context, grace time.Duration) (exit, error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, append(stopSignals(), syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGCONT)...)
	defer signal.Stop(signals)
	if err := ctx.Err(); err != nil { // a signal came with the grant
		return exit{}, err
	}

	// The kernel takes the thread that forked for the parent whose death it signals.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	tty := openTerminal()
	defer tty.close()
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if tty.wanted() {
		child.SysProcAttr.Foreground, child.SysProcAttr.Ctty = true, tty.fd
	}
	dieWithParent(child.SysProcAttr)
	child, err := launch(child)
	signal.Ignore(syscall.SIGTTOU) // to take the terminal back; the child must not inherit this
	if err != nil {
		if child.SysProcAttr.Foreground {
			tty.give(syscall.Getpgrp())
		}
		return exit{}, cannotRun(err)
	}
	group := child.Process.Pid
	defer tty.reclaim(group)

	j := &job{group: group, stops: make(chan syscall.Signal, 1), ended: make(chan struct{})}
	go j.watch()
	holds := func() bool { return anylock.Check(held) == nil }
	ended, stopping := j.ended, false
	var look <-chan time.Time
	for {
		select {
		case s := <-signals:
			if s == syscall.SIGCONT && !holds() {
				continue
			}
			j.signal(s.(syscall.Signal))
			if slices.Contains(stopSignals(), s) && holds() {
				stopping = true
				j.signal(syscall.SIGCONT) // or a stopped job would never see it
			}
		case cause := <-j.stops:
			tty.follow(group, cause, holds)
		case <-held.Done():
			j.stop(grace)
			return exit{}, nil
		case <-ended:
			ended, look = nil, time.After(0)
		case <-look:
			interrupted := j.status.Signaled() && j.status.Signal() == syscall.SIGINT && !stopping && tty.isWith(group)
			switch {
			case !holds(): // what it has started must go too
				j.stop(grace)
			case (stopping || interrupted) && j.alive(): // a script ends at once, and its commands later
				look = time.After(10 * time.Millisecond)
				continue
			}
			if j.status.Signaled() {
				return exit{code: exitSignal + int(j.status.Signal()), interrupted: interrupted}, nil
			}
			return exit{code: j.status.ExitStatus()}, nil
		}
	}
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

// A job is a command and its process group.
type job struct {
	group  int
	stops  chan syscall.Signal
	ended  chan struct{}      // closed when the command has ended
	status syscall.WaitStatus // how it did
}

func (j *job) signal(s syscall.Signal) { _ = syscall.Kill(-j.group, s) }
func (j *job) alive() bool             { return syscall.Kill(-j.group, 0) == nil }

// watch also reaps the orphans that this process adopts, which would pass for alive.
func (j *job) watch() {
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil); {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return
		case pid != j.group:
		case !status.Stopped():
			j.status = status
			close(j.ended)
		case len(j.stops) == 0:
			j.stops <- status.StopSignal()
		}
	}
}

func (j *job) stop(grace time.Duration) {
	j.signal(syscall.SIGTERM)
	for end := time.Now().Add(grace); time.Now().Before(end) && j.alive(); {
		time.Sleep(min(5*time.Millisecond, grace/4))
	}
	j.signal(syscall.SIGKILL)
	<-j.ended
}

// passInterrupt gives a Ctrl-C that only the command saw to the script that started
// this process. A shell stops only if its child dies of the signal too.
func passInterrupt() {
	signal.Reset(syscall.SIGINT)
	_ = syscall.Kill(0, syscall.SIGINT)
	time.Sleep(time.Second)
}
