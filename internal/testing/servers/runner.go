package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
)

// software says where a server comes from.
type software struct {
	name    string // as in ANYLOCK_IMAGE_<name>
	program string
	image   string
	install string // what to install if the program is missing
}

// command is one run of a program.
type command struct {
	argv []string // argv[0] is a bare program name
	dir  string   // the folder with every file that it reads or writes
	log  string   // the file to which its output is appended
	// unprivileged is set for a program that refuses to run as root.
	unprivileged bool
}

// runner runs commands, as processes or in containers.
type runner interface {
	start(context.Context, command) (instance, error)
}

// instance is a started command.
type instance interface {
	pause() error
	resume() error
	signal(syscall.Signal) error
	// kill returns when the command is gone. It also frees one that has exited.
	kill() error
	// wait returns when the command exits, with an error unless it succeeded.
	wait(context.Context) error
}

// exit is the end of a command, as an instance reports it.
type exit struct {
	done chan struct{}
	err  error // valid once done is closed
}

func newExit() *exit { return &exit{done: make(chan struct{})} }

func (e *exit) finish(err error) {
	e.err = err
	close(e.done)
}

func (e *exit) wait(ctx context.Context) error {
	select {
	case <-e.done:
		return e.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func newRunner(sw software) (runner, error) {
	switch mode := os.Getenv("ANYLOCK_SERVERS"); mode {
	case "process":
		return newProcessRunner(sw)
	case "docker":
		return newContainerRunner(sw)
	case "":
		if r, err := newContainerRunner(sw); err == nil {
			return r, nil
		}
		return newProcessRunner(sw)
	default:
		return nil, fmt.Errorf(`ANYLOCK_SERVERS is %q, want "process" or "docker"`, mode)
	}
}

// run runs a command to its end.
func run(ctx context.Context, r runner, c command) error {
	started, err := r.start(ctx, c)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	if err := errors.Join(started.wait(ctx), started.kill()); err != nil {
		return fmt.Errorf("%s: %w", c.argv[0], err)
	}
	return nil
}

func (c command) openLog() (*os.File, error) {
	return os.OpenFile(c.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
