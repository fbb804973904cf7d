package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// adoptOrphans keeps every descendant below this process, whatever becomes of its parent.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

func dieWithParent(attr *syscall.SysProcAttr) {
	attr.Pdeathsig = syscall.SIGKILL
	adoptOrphans()
}

type processEntry struct{ pid, group int }

// A processTree has each process's children.
type processTree map[int][]processEntry

func readProcesses() processTree {
	children := processTree{}
	entries, _ := os.ReadDir("/proc") // Without it there is only the group.
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // It may have ended.
		var state string
		var parent, group int
		if _, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent, &group); err == nil {
			children[parent] = append(children[parent], processEntry{pid, group})
		}
	}
	return children
}

// signal signals this process's descendants that are outside a group, and says whether any took it.
func (children processTree) signal(s syscall.Signal, outside int) (taken bool) {
	own, _ := os.Readlink("/proc/self/exe")
	for todo := children[os.Getpid()]; len(todo) > 0; todo = todo[1:] {
		p := todo[0]
		taken = p.group != outside && syscall.Kill(p.pid, s) == nil || taken
		// A nested run passes TERM on by itself, and many programs take a second one for an order to quit at once.
		if program, _ := os.Readlink(fmt.Sprint("/proc/", p.pid, "/exe")); s != syscall.SIGTERM || program != own {
			todo = append(todo, children[p.pid]...)
		}
		delete(children, p.pid)
	}
	return taken
}

func signalDescendants(s syscall.Signal, outside int) bool { return readProcesses().signal(s, outside) }

// killOrphans kills all descendants but some children and theirs.
func killOrphans(spared []processEntry) {
	for ; ; time.Sleep(pollInterval) {
		children := readProcesses()
		children[os.Getpid()] = slices.DeleteFunc(children[os.Getpid()], func(p processEntry) bool {
			return slices.ContainsFunc(spared, func(s processEntry) bool { return s.pid == p.pid })
		})
		if !children.signal(syscall.SIGKILL, 0) {
			return
		}
	}
}
