//go:build unix

package main

import (
	"errors"
	"sync/atomic"
	"syscall"
	"time"
)

const pollInterval = 5 * time.Millisecond

// A job is this process's one child, which leads a process group, and all that has started.
type job struct {
	group     int
	stops     chan syscall.Signal
	ended     chan struct{}      // closed when the child has ended
	status    syscall.WaitStatus // how it did
	childless atomic.Bool
}

// watchJob also reaps the orphans that this process adopts, which would pass for alive.
func watchJob(child int) *job {
	j := &job{group: child, stops: make(chan syscall.Signal, 1), ended: make(chan struct{})}
	go func() {
		defer j.childless.Store(true)
		for {
			var status syscall.WaitStatus
			switch pid, err := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil); {
			case errors.Is(err, syscall.EINTR):
			case err != nil:
				return
			case pid != child || j.hasEnded():
			case !status.Stopped():
				j.status = status
				close(j.ended)
			case len(j.stops) == 0:
				j.stops <- status.StopSignal()
			}
		}
	}()
	return j
}

func (j *job) hasEnded() bool {
	select {
	case <-j.ended:
		return true
	default:
		return false
	}
}

// alive also asks for the group, since only Linux lets a process adopt its orphans.
func (j *job) alive() bool { return !j.childless.Load() || syscall.Kill(-j.group, 0) == nil }

func (j *job) signalGroup(s syscall.Signal) bool { return syscall.Kill(-j.group, s) == nil }

// signalAll says whether any process took the signal.
func (j *job) signalAll(s syscall.Signal) bool {
	inGroup := j.signalGroup(s)
	return signalDescendants(s, j.group) || inGroup
}

// kill repeats its signal, since a process may fork between the look for it and its death.
func (j *job) kill() {
	for refusals := 0; j.alive(); time.Sleep(pollInterval) {
		if j.signalAll(syscall.SIGKILL) {
			continue
		}
		if refusals++; refusals == int(time.Second/pollInterval) {
			warn("a process that the command has started cannot be killed, probably because it runs as another user")
			return
		}
	}
}

func exitCodeOf(status syscall.WaitStatus) int {
	if status.Signaled() {
		return exitSignal + int(status.Signal())
	}
	return status.ExitStatus()
}
