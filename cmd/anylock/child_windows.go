package main

import (
	"context"
	"os"
	"os/exec"
	"strconv"
)

// supervise runs a command and returns how it ended. When held ends, the command
// and those it has started are killed. The console gives it Ctrl-C directly.
func (*runner) supervise(ctx context.Context, child *exec.Cmd, held context.Context) (exit, error) {
	if err := ctx.Err(); err != nil {
		return exit{}, err
	}
	if err := child.Start(); err != nil {
		return exit{}, cannotRun(err)
	}
	defer context.AfterFunc(held, func() {
		_ = exec.Command("taskkill", "/F", "/T", "/PID", strconv.Itoa(child.Process.Pid)).Run()
		_ = child.Process.Kill()
	})()
	_ = child.Wait() // its exit code says it all
	return exit{code: child.ProcessState.ExitCode()}, nil
}

func findFront(context.Context) (*front, error) {
	return &front{pid: os.Getpid(), life: context.Background(), done: func() {}}, nil
}

// passInterrupt has nothing to do: every process on the console has seen it.
func passInterrupt() {}
