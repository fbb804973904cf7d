//go:build !unix

package servers

import (
	"errors"
	"os/exec"
)

// dieWithParent does nothing: there is no portable way to ask for it.
func dieWithParent(*exec.Cmd) {}

func (p *process) pause() error  { return errors.ErrUnsupported }
func (p *process) resume() error { return errors.ErrUnsupported }

// poseAsNobody does nothing: only Linux has user namespaces.
func poseAsNobody(*exec.Cmd) {}

func (p *process) killAll() error { return p.cmd.Process.Kill() }
