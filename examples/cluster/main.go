// Command cluster starts three processes that are their own lock service, kills the
// leader, and shows the work going on.
package main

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
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/examples/internal/demo"
	"github.com/anylock/anylock/raft"
)

const nodeURL = "EXAMPLE_NODE_URL"

func main() {
	if url := os.Getenv(nodeURL); url != "" {
		demo.Main(func(ctx context.Context) error { return work(ctx, url) })
	} else {
		demo.Main(run)
	}
}

// work is all that an application does: it opens a URL and takes locks.
func work(ctx context.Context, url string) error {
	locks, err := anylock.Open(ctx, url)
	if err != nil {
		return err
	}
	go func() { // its input ends with its parent
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	for {
		if err := anylock.Do(ctx, locks, "job", func(ctx context.Context) error {
			lease, _ := anylock.FromContext(ctx, "job")
			fmt.Println("process", os.Getpid(), "works with token", lease.Token())
			time.Sleep(50 * time.Millisecond)
			return nil
		}); err != nil && !errors.Is(err, anylock.ErrLost) {
			return err
		}
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "anylock-cluster-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	peers, err := freeAddresses(3)
	if err != nil {
		return err
	}
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	nodes := map[string]*exec.Cmd{}
	for i, address := range peers {
		node := exec.Command(os.Args[0])
		url := fmt.Sprintf("raft://%s?peers=%s&dir=%s&ttl=2s", address, strings.Join(peers, ","), filepath.Join(dir, strconv.Itoa(i)))
		node.Env, node.Stdout, node.Stderr = append(os.Environ(), nodeURL+"="+url), input, os.Stderr
		if _, err := node.StdinPipe(); err != nil {
			return err
		}
		if err := node.Start(); err != nil {
			return err
		}
		defer func() { _, _ = node.Process.Kill(), node.Wait() }()
		nodes[address] = node
	}

	lines := bufio.NewScanner(output)
	show := func() error {
		_ = output.SetReadDeadline(time.Now().Add(time.Minute))
		for i := 0; i < 8 && lines.Scan(); i++ {
			fmt.Println(lines.Text())
		}
		return lines.Err()
	}
	if err := show(); err != nil {
		return err
	}
	members, err := raft.Members(ctx, "raft://"+strings.Join(peers, ","))
	for _, m := range members {
		if m.Leader {
			fmt.Println("killing the leader, process", nodes[m.Address].Process.Pid)
			err = nodes[m.Address].Process.Kill()
		}
	}
	// What was printed before the kill says nothing of the work after it.
	const mark = "after the kill"
	fmt.Fprintln(input, mark)
	for lines.Scan() && lines.Text() != mark {
	}
	return errors.Join(err, show())
}

func freeAddresses(n int) (addresses []string, err error) {
	for port := 7000; port < 8000 && len(addresses) < n; port++ {
		// A port from the range that the system hands out could be gone before its node starts.
		l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			continue
		}
		defer func() { _ = l.Close() }()
		addresses = append(addresses, l.Addr().String())
	}
	if len(addresses) < n {
		return nil, errors.New("too few ports from 7000 to 7999 are free")
	}
	return addresses, nil
}
