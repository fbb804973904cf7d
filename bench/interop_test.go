package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestExcludesRedisLibraries(t *testing.T) {
	for name, test := range map[string]struct {
		kind servers.Kind
		peer contender
	}{"redsync": {servers.Redis, redsyncPeer}, "redislock": {servers.Redis, redislockPeer}, "redsync on RedLock": {servers.RedLock, redsyncPeer}} {
		t.Run(name, func(t *testing.T) {
			s := servers.Need(t, test.kind, servers.Options{})
			var later cleanups
			defer later.run()
			peer, err := test.peer.connect(t.Context(), nil, s.Addrs(), &later)
			storetest.Must(t, err)
			storetest.Excludes(t, storetest.Open(t, s.URL()), func() (func() error, error) {
				l, _ := peer("anylock:x")
				return l(storetest.Within(t))
			})
		})
	}
}

func TestExcludesCurator(t *testing.T) {
	classPath, s := servers.CuratorClassPath(t), servers.Need(t, servers.ZooKeeper, servers.Options{})
	java := exec.CommandContext(t.Context(), "java", "-cp", classPath, "testdata/Mutex.java", s.Nodes[0].Addr, "/anylock/x")
	java.Stderr = os.Stderr
	input, _ := java.StdinPipe()
	pipe, _ := java.StdoutPipe()
	storetest.Must(t, java.Start())
	defer java.Wait()
	defer input.Close()
	output := bufio.NewReader(pipe)
	toggle := func() error {
		_, err := io.WriteString(input, "\n")
		_, failure := output.ReadString('\n')
		return errors.Join(err, failure)
	}
	storetest.Excludes(t, storetest.Open(t, s.URL()), func() (func() error, error) { return toggle, toggle() })
}

func TestARoundNoticesTwoHolders(t *testing.T) {
	noLock := func(*cleanups) (client, error) {
		return func(string) (lock, error) {
			return func(context.Context) (func() error, error) { return func() error { return nil }, nil }, nil
		}, nil
	}
	_, err := busy.round(t.Context(), 200*time.Millisecond, noLock, nothing)
	storetest.Is(t, err, errOverlap)
}
