package main

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// dieWithParent also adopts the command's orphans, since in a container nothing else
// may reap them.
func dieWithParent(attr *syscall.SysProcAttr) {
	attr.Pdeathsig = syscall.SIGKILL
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}
