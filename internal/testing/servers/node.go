package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// spec describes one server, for a process and a container alike.
type spec struct {
	// files are written, relative to the node's folder, unless they exist:
	// some servers keep state by rewriting their config.
	files map[string]string
	// setup, if any, is a command that fills an empty data folder.
	setup []string
	argv  []string
	// ready returns nil once the server serves clients.
	ready probe
	// peerAddr is set if ready needs a quorum. It listens even without one.
	peerAddr string
	// stopSignal asks for an orderly shutdown. The default is SIGTERM.
	stopSignal syscall.Signal
	// repeatStopAfter, if set, is when stopSignal is sent again to a server that has not exited.
	repeatStopAfter time.Duration
	// startsAlone keeps the store's other nodes from starting until this one listens.
	startsAlone bool
	// unprivileged is as in command.
	unprivileged bool
}

// Node is one server of a store. Its methods are safe for concurrent use.
type Node struct {
	Addr string // host:port for clients

	store   *Store
	name    string
	port    int
	monitor string // NATS's address for probes
	dir     string
	spec    spec

	mu       sync.Mutex
	instance instance // nil while killed
	paused   bool
}

// Pause freezes the server. Its connections stay open, and silent.
func (n *Node) Pause() error { return n.setPaused(true, instance.pause) }

// Resume undoes Pause.
func (n *Node) Resume() error { return n.setPaused(false, instance.resume) }

func (n *Node) setPaused(paused bool, change func(instance) error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.instance == nil {
		return fmt.Errorf("%s is not running", n.name)
	}
	if n.paused == paused {
		return nil
	}
	if err := change(n.instance); err != nil {
		return fmt.Errorf("%s: %w", n.name, err)
	}
	n.paused = paused
	return nil
}

// Kill ends the server as a crash would, and returns when it is gone. Killing
// it again does nothing.
func (n *Node) Kill() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.instance == nil {
		return nil
	}
	if err := n.instance.kill(); err != nil {
		return fmt.Errorf("kill %s: %w", n.name, err)
	}
	n.instance, n.paused = nil, false
	return nil
}

// Stop shuts the server down as an operator would, and returns when it is gone.
func (n *Node) Stop(ctx context.Context) error {
	current, err := n.current()
	if err != nil {
		return err
	}
	if drain := n.store.recipe.drain; drain != nil {
		if err := drain(ctx, n); err != nil {
			return fmt.Errorf("drain %s: %w", n.name, err)
		}
	}
	signal := cmp.Or(n.spec.stopSignal, syscall.SIGTERM)
	if err := current.signal(signal); err != nil {
		return fmt.Errorf("stop %s: %w", n.name, err)
	}
	if n.spec.repeatStopAfter > 0 {
		defer time.AfterFunc(n.spec.repeatStopAfter, func() { _ = current.signal(signal) }).Stop()
	}
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	// The exit status says nothing: many servers report the signal as a failure.
	if _ = current.wait(ctx); ctx.Err() != nil {
		return fmt.Errorf("stop %s: %w%s", n.name, ctx.Err(), logTail(n.name, n.logFile()))
	}
	return n.Kill()
}

func (n *Node) current() (instance, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.instance == nil {
		return nil, fmt.Errorf("%s is not running", n.name)
	}
	return n.instance, nil
}

// Restart starts the server on the same ports and data, after killing it if
// need be, and returns when it serves clients. If that takes a quorum and too
// few nodes are running, it returns when the server listens to its peers.
func (n *Node) Restart(ctx context.Context) error {
	if err := n.Kill(); err != nil {
		return err
	}
	err := n.spawn(ctx)
	if err == nil {
		ready := n.spec.ready
		if nodes := n.store.Nodes; n.spec.peerAddr != "" && len(running(nodes)) <= len(nodes)/2 {
			ready = listening(n.spec.peerAddr)
		}
		err = n.await(ctx, ready)
	}
	if err != nil {
		return fmt.Errorf("restart: %w%s", err, logTail(n.name, n.logFile()))
	}
	return nil
}

// Wipe deletes the data of a killed server, which keeps its config and its
// place in a cluster. It refuses a member of an etcd cluster, because etcd
// does not take back a member that has lost its log.
func (n *Node) Wipe() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.instance != nil {
		return fmt.Errorf("wipe %s: kill it first", n.name)
	}
	if n.store.Kind == Etcd && len(n.store.Nodes) > 1 {
		return fmt.Errorf("wipe %s: it could not rejoin its cluster: %w", n.name, errors.ErrUnsupported)
	}
	return os.RemoveAll(n.dataDir())
}

func (n *Node) path(name string) string { return filepath.Join(n.dir, name) }
func (n *Node) dataDir() string         { return n.path("data") }
func (n *Node) logFile() string         { return n.path("log") }

func (n *Node) spawn(ctx context.Context) error {
	if !n.spec.startsAlone {
		return n.startProgram(ctx)
	}
	n.store.starting.Lock()
	defer n.store.starting.Unlock()
	if err := n.startProgram(ctx); err != nil {
		return err
	}
	defer time.Sleep(200 * time.Millisecond) // in which it tries to join the others
	return n.await(ctx, listening(n.Addr))
}

func (n *Node) startProgram(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.instance != nil {
		return fmt.Errorf("%s is already running", n.name)
	}
	if err := n.prepare(ctx); err != nil {
		return fmt.Errorf("prepare %s: %w", n.name, err)
	}
	started, err := n.store.runner.start(ctx, command{n.spec.argv, n.store.dir, n.logFile(), n.spec.unprivileged})
	if err != nil {
		return fmt.Errorf("%s: %w", n.name, err)
	}
	n.instance = started
	return nil
}

func (n *Node) prepare(ctx context.Context) error {
	empty := !exists(n.dataDir())
	if err := os.MkdirAll(n.dataDir(), 0o700); err != nil {
		return err
	}
	for name, content := range n.spec.files {
		if exists(n.path(name)) {
			continue
		}
		if err := os.WriteFile(n.path(name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	if !empty || n.spec.setup == nil {
		return nil
	}
	err := run(ctx, n.store.runner, command{n.spec.setup, n.store.dir, n.logFile(), n.spec.unprivileged})
	if err != nil {
		// Half-filled, the folder would pass for a good one on the next Restart.
		return errors.Join(err, os.RemoveAll(n.dataDir()))
	}
	return nil
}

// await polls until the probe passes, and gives up at once if the server exits.
func (n *Node) await(ctx context.Context, p probe) error {
	current, err := n.current()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(errors.Join(errors.New("the server exited"), current.wait(ctx))) }()
	if err := poll(ctx, p); err != nil {
		return fmt.Errorf("%s: %w", n.name, err)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func lines(l ...string) string { return strings.Join(l, "\n") + "\n" }
