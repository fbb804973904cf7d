//go:build unix && !linux

package servers

import (
	"os/exec"
	"syscall"
)

// dieWithParent does nothing: there is no portable way to ask for it.
func dieWithParent(*exec.Cmd) {}

func (p *process) pause() error  { return p.cmd.Process.Signal(syscall.SIGSTOP) }
func (p *process) resume() error { return p.cmd.Process.Signal(syscall.SIGCONT) }

// poseAsNobody does nothing: only Linux has user namespaces.
func poseAsNobody(*exec.Cmd) {}

func (p *process) killAll() error { return p.cmd.Process.Kill() }
