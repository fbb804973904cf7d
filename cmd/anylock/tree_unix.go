//go:build unix && !linux

package main

import (
	"context"
	"syscall"
)

// Only Linux can follow a command's descendants, so here its process group is all.

func dieWithParent(*syscall.SysProcAttr)         {}
func signalDescendants(syscall.Signal, int) bool { return false }
func findFront(context.Context) (*front, error)  { return ownFront(), nil }
