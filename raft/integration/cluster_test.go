//go:build unix

package integration

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/rafthooks"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/raft"
)

const nodeVariable = "ANYLOCK_TEST_NODE"

// TestMain makes a node of the process, if it is started as one.
func TestMain(m *testing.M) {
	if spec := os.Getenv(nodeVariable); spec != "" {
		if err := serve(strings.Fields(spec)); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

// serve runs a node, and closes it when its input ends. It answers each line of input
// with a line that is empty, or else an error.
func serve(args []string) error {
	var cut atomic.Pointer[[]string]
	cut.Store(new([]string))
	rafthooks.Log = os.Stderr
	node, err := raft.Start(raft.Config{Dir: args[0], Address: args[1], Peers: args[2:],
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return severable{conn, func() bool { return slices.Contains(*cut.Load(), address) }}, err
		}})
	if err != nil {
		return err
	}
	client, err := anylock.New(node, anylock.WithTimeout(time.Second))
	if err != nil {
		return err
	}
	var room syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &room); err != nil {
		return err
	}
	fmt.Println()
	for input := bufio.NewScanner(os.Stdin); input.Scan(); fmt.Println() {
		var err error
		switch words := strings.Fields(input.Text()); words[0] {
		case "ping":
			err = client.Ping(context.Background())
		case "snapshot":
			err = rafthooks.Snapshot(node)
		case "cut":
			addresses := words[1:]
			cut.Store(&addresses)
		case "fill": // the kernel then refuses every write to a file, and that needs no root
			err = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Max: room.Max})
		case "free":
			err = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &room)
		}
		if err != nil {
			fmt.Printf("%q", err)
		}
	}
	return errors.Join(client.Close(), node.Close())
}

type severable struct {
	net.Conn
	isCut func() bool
}

func (c severable) Write(p []byte) (int, error) {
	if c.isCut() {
		c.Close()
	}
	return c.Conn.Write(p)
}

// A process is a node in a process of its own.
type process struct {
	address, dir string
	peers        []string
	log          *os.File
	cmd          *exec.Cmd
	input        io.WriteCloser
	output       *bufio.Reader
}

func (p *process) start() (err error) {
	p.cmd = exec.Command(os.Args[0])
	p.cmd.Env = append(os.Environ(), nodeVariable+"="+strings.Join(append([]string{p.dir, p.address}, p.peers...), " "))
	p.cmd.Stderr = struct{ io.Writer }{p.log} // through a pipe, since its own disk may be full
	p.input, _ = p.cmd.StdinPipe()
	output, _ := p.cmd.StdoutPipe()
	p.output = bufio.NewReader(output)
	if err = p.cmd.Start(); err == nil {
		_, err = p.output.ReadString('\n')
	}
	return err
}

func (p *process) kill() error {
	if p.cmd != nil {
		p.cmd.Process.Kill()
		p.cmd.Wait()
		p.cmd = nil
	}
	return nil
}

// stop closes the node in good order.
func (p *process) stop() error {
	defer func() { p.cmd = nil }()
	return errors.Join(p.input.Close(), p.cmd.Wait())
}

func (p *process) wipe() error   { return errors.Join(p.kill(), os.RemoveAll(p.dir)) }
func (p *process) pause() error  { return p.cmd.Process.Signal(syscall.SIGSTOP) }
func (p *process) resume() error { return p.cmd.Process.Signal(syscall.SIGCONT) }

func (p *process) ping() error     { return p.do("ping") }
func (p *process) fillDisk() error { return p.do("fill") }
func (p *process) freeDisk() error { return p.do("free") }

// cutOff sets the addresses that the node cannot reach from now on.
func (p *process) cutOff(addresses ...string) error {
	return p.do("cut " + strings.Join(addresses, " "))
}

func (p *process) do(command string) error {
	fmt.Fprintln(p.input, command)
	answer, err := p.output.ReadString('\n')
	if err != nil {
		return fmt.Errorf("the process of %s has ended: %w", p.address, err)
	}
	if answer != "\n" {
		return errors.New(strings.TrimSpace(answer))
	}
	return nil
}

type cluster struct {
	nodes     []*process
	addresses []string
}

func newProcess(t testing.TB, address string, peers []string) *process {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	storetest.Must(t, err)
	p := &process{address: address, dir: t.TempDir(), peers: peers, log: log}
	t.Cleanup(func() {
		p.kill()
		log.Close()
		if t.Failed() {
			servers.KeepLogs(t, map[string]string{"raft-" + strings.ReplaceAll(address, ":", "-"): log.Name()})
		}
	})
	storetest.Must(t, p.start())
	return p
}

func startCluster(t testing.TB) *cluster {
	c := &cluster{addresses: servers.Addresses(t, 3)}
	for _, address := range c.addresses {
		c.nodes = append(c.nodes, newProcess(t, address, c.addresses))
	}
	storetest.Must(t, c.whole(t.Context()))
	return c
}

func (c *cluster) url() string { return "raft://" + strings.Join(c.addresses, ",") }

func poll(ctx context.Context, look func() error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		if err := look(); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (c *cluster) leader(ctx context.Context) (leader *process, err error) {
	err = poll(ctx, func() error {
		members, err := raft.Members(ctx, c.url())
		for _, m := range members {
			if m.Leader {
				leader = c.nodes[slices.Index(c.addresses, m.Address)]
			}
		}
		return err
	})
	return leader, err
}

// followers returns the nodes other than the leader.
func (c *cluster) followers(t *testing.T) []*process {
	leader, err := c.leader(t.Context())
	storetest.Must(t, err)
	return slices.DeleteFunc(slices.Clone(c.nodes), func(p *process) bool { return p == leader })
}

// whole waits until every node is a member that has caught up, and there is no other.
func (c *cluster) whole(ctx context.Context) error {
	return poll(ctx, func() error {
		if members, err := raft.Members(ctx, c.url()); len(members) != len(c.nodes) {
			return errors.Join(err, fmt.Errorf("the members are %v", members))
		}
		return c.each((*process).ping)
	})
}

func (c *cluster) each(do func(*process) error) (err error) {
	for _, p := range c.nodes {
		err = errors.Join(err, do(p))
	}
	return err
}

// isolate cuts a node off from the others, but not from clients.
func (c *cluster) isolate(lone *process) error {
	return c.each(func(p *process) error {
		if p == lone {
			return p.cutOff(c.addresses...)
		}
		return p.cutOff(lone.address)
	})
}

func (c *cluster) reunite(*process) error {
	return c.each(func(p *process) error { return p.cutOff() })
}
