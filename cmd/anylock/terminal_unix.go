//go:build unix

package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// A terminal is shared with a child's process group as a shell would share it.
type terminal struct {
	fd    int // -1 if the process has none
	front *front
}

func ownFront() *front {
	return &front{pid: os.Getpid(), group: syscall.Getpgrp(), life: context.Background(), suspend: suspend, done: func() {}}
}

func openTerminal(f *front) terminal {
	fd, _ := syscall.Open("/dev/tty", syscall.O_RDWR|syscall.O_CLOEXEC, 0)
	return terminal{fd, f}
}

func (t terminal) close() { _ = syscall.Close(t.fd) }

func (t terminal) isWith(group int) bool {
	foreground, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	return err == nil && int(int32(foreground)) == group
}

func (t terminal) give(group int) { _ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group) }

// wanted is false in a pipeline, where another command may need the terminal. The
// child then gets it only if it tries to use it.
func (t terminal) wanted() bool {
	return t.isWith(t.front.group) && term.IsTerminal(syscall.Stdin) && term.IsTerminal(syscall.Stdout)
}

func (t terminal) reclaim(from int) {
	if t.isWith(from) {
		t.give(t.front.group)
	}
}

// follow acts on a child's stop. After Ctrl-Z the front stops too. The lock may be
// lost meanwhile, so the child goes on only if that is still held.
func (t terminal) follow(group int, cause syscall.Signal, held func() bool) {
	if cause == syscall.SIGSTOP || t.fd < 0 { // whoever stopped it will let it go on
		return
	}
	needed := cause != syscall.SIGTSTP
	// A child that was continued a moment before it got the terminal back has only to go on.
	if !needed || !t.isWith(t.front.group) && !t.isWith(group) {
		t.reclaim(group)
		t.front.suspend()
	}
	if !held() {
		return
	}
	if t.wanted() || needed && t.isWith(t.front.group) {
		t.give(group)
	}
	_ = syscall.Kill(-group, syscall.SIGCONT)
}

// suspend stops this process's whole group, as it must for its shell to notice. SIGTTIN does that,
// unless there is no shell that could let it go on.
func suspend() {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	_ = syscall.Kill(0, syscall.SIGTTIN)
	select {
	case <-continued:
	case <-time.After(time.Second):
	}
}
