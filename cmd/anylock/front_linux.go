package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
)

// On Linux a run is two processes, so that either can stop the command's descendants if the other is killed.
// The front is the one that its caller sees. It starts the keeper, which takes the lock and runs the
// command. The keeper has its own process group, and so survives a signal to the caller's, and Ctrl-Z.
//
// They share a socket, whose descriptor is in this variable. A byte from the front says that it has been continued.
const frontVariable = "ANYLOCK_FRONT"

// These are the keeper's bytes.
const askSuspend, sayDone byte = 's', 'd'

// findFront returns nil in the front itself, with the result of the whole run.
func findFront(ctx context.Context) (*front, error) {
	fd, err := strconv.Atoi(os.Getenv(frontVariable))
	if err != nil {
		program, err := os.Executable()
		if err != nil { // There is no /proc, in which to find descendants.
			return ownFront(), nil
		}
		return nil, beFront(ctx, program)
	}
	_ = os.Unsetenv(frontVariable)
	syscall.CloseOnExec(fd)
	signal.Ignore(syscall.SIGTTOU) // which a terminal may send for a message
	link, resumed := os.NewFile(uintptr(fd), "front"), make(chan struct{})
	life, die := context.WithCancel(context.Background())
	go func() {
		defer die()
		defer close(resumed)
		onEachByte(link, func(byte) { resumed <- struct{}{} })
	}()
	group, _ := syscall.Getpgid(os.Getppid()) // If it has died, life says so.
	return &front{pid: os.Getppid(), group: group, life: life, suspend: func() {
		_, _ = link.Write([]byte{askSuspend})
		<-resumed
	}, done: func() { _, _ = link.Write([]byte{sayDone}) }}, nil
}

func onEachByte(link *os.File, do func(byte)) {
	for b := make([]byte, 1); ; do(b[0]) {
		if _, err := link.Read(b); err != nil {
			return
		}
	}
}

func beFront(ctx context.Context, program string) error {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, passedSignals()...)
	if err := ctx.Err(); err != nil {
		return err
	}
	adoptOrphans()
	inherited := readProcesses()[os.Getpid()] // from a shell that has used exec
	keeper, link, err := startKeeper(program)
	if err != nil {
		return failed(fmt.Errorf("starting the process that keeps the lock: %w", err))
	}
	finished := make(chan bool, 1)
	go func() {
		done := false
		onEachByte(link, func(b byte) {
			if done = b == sayDone; !done {
				suspend()
				_, _ = link.Write([]byte{0})
			}
		})
		finished <- done
	}()
	for j, hadInterrupt := watchJob(keeper), false; ; {
		select {
		case s := <-signals:
			hadInterrupt = hadInterrupt || s == syscall.SIGINT
			j.signalGroup(s.(syscall.Signal))
		case cause := <-j.stops:
			if cause == syscall.SIGTSTP { // It was still waiting for the lock.
				suspend()
			}
			j.signalGroup(syscall.SIGCONT) // It must not stay stopped while its command runs.
		case <-j.ended:
			if !<-finished {
				killOrphans(inherited)
			}
			code := exitCodeOf(j.status)
			if code == exitSignal+int(syscall.SIGINT) && hadInterrupt {
				dieOfCtrlC()
			}
			return exit{code: code, interrupted: j.status.Signaled() && j.status.Signal() == syscall.SIGINT && !hadInterrupt}
		}
	}
}

// dieOfCtrlC does nothing unless this process has the terminal. A script there has had the same
// signal, but stops only if its child dies of it.
func dieOfCtrlC() {
	tty := openTerminal(ownFront())
	defer tty.close()
	if tty.isWith(syscall.Getpgrp()) {
		raiseInterrupt(os.Getpid())
	}
}

// startKeeper does not use ExtraFiles, which would replace a descriptor 3 that is meant for the command.
func startKeeper(program string) (pid int, link *os.File, err error) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return 0, nil, err
	}
	syscall.CloseOnExec(ends[0])
	defer func() { _ = syscall.Close(ends[1]) }()
	keeper := &exec.Cmd{Path: program, Args: os.Args, Env: append(os.Environ(), fmt.Sprint(frontVariable, "=", ends[1])),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setpgid: true}}
	if err := keeper.Start(); err != nil {
		return 0, nil, err
	}
	return keeper.Process.Pid, os.NewFile(uintptr(ends[0]), "keeper"), nil
}
