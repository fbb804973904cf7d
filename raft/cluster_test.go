//go:build unix

package raft_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/servers"
	"github.com/anylock/anylock/internal/storetest"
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

// serve runs a node until its input ends. Each line is "snapshot", or lists the addresses
// that the node cannot reach from then on.
func serve(args []string) error {
	var cut atomic.Pointer[[]string]
	cut.Store(new([]string))
	node, err := raft.Start(raft.Config{Dir: args[0], Address: args[1], Peers: args[2:],
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return severable{conn, func() bool { return slices.Contains(*cut.Load(), address) }}, err
		}})
	if err != nil {
		return err
	}
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); fmt.Println("done") {
		if addresses := strings.Fields(input.Text()); input.Text() != "snapshot" {
			cut.Store(&addresses)
		} else if err := node.Snapshot(); err != nil {
			return err
		}
	}
	return nil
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
	cmd          *exec.Cmd
	input        io.WriteCloser
	output       *bufio.Reader
}

func (p *process) start() (err error) {
	p.cmd = exec.Command(os.Args[0])
	p.cmd.Env = append(os.Environ(), nodeVariable+"="+strings.Join(append([]string{p.dir, p.address}, p.peers...), " "))
	p.cmd.Stderr = os.Stderr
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

func (p *process) wipe() error   { return errors.Join(p.kill(), os.RemoveAll(p.dir)) }
func (p *process) pause() error  { return p.cmd.Process.Signal(syscall.SIGSTOP) }
func (p *process) resume() error { return p.cmd.Process.Signal(syscall.SIGCONT) }

func (p *process) cutOff(addresses ...string) error {
	fmt.Fprintln(p.input, strings.Join(addresses, " "))
	_, err := p.output.ReadString('\n')
	return err
}

type cluster struct {
	nodes     []*process
	addresses []string
}

func newProcess(t testing.TB, address string, peers []string) *process {
	p := &process{address: address, dir: t.TempDir(), peers: peers}
	t.Cleanup(func() { p.kill() })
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

// whole waits until every node follows the leader.
func (c *cluster) whole(ctx context.Context) error {
	return poll(ctx, func() error {
		for _, address := range c.addresses {
			members, err := raft.Members(ctx, "raft://"+address)
			if err != nil || len(members) != len(c.nodes) {
				return errors.Join(err, fmt.Errorf("%s knows the members %v", address, members))
			}
		}
		return nil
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
