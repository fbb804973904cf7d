//go:build unix

package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/raft"
)

const patient = "timeout=20&ttl=1m"

func nodeURL(t *testing.T, address string, peers ...string) string {
	return fmt.Sprintf("raft://%s?peers=%s&dir=%s&%s", address, strings.Join(peers, ","), t.TempDir(), patient)
}

func TestNodesStartInAnyOrder(t *testing.T) {
	peers := servers.Addresses(t, 3)
	last := storetest.Open(t, nodeURL(t, peers[2], peers...), anylock.WithTimeout(time.Second))
	_, err := last.TryLock(t.Context(), "x")
	storetest.Is(t, err, anylock.ErrUnavailable)
	waiter := storetest.Begin(t, last, "x")

	others := []*anylock.Client{storetest.Open(t, nodeURL(t, peers[0], peers...)), storetest.Open(t, nodeURL(t, peers[1], peers...))}
	waiter()
	for _, c := range others {
		storetest.Busy(t, c, "x")
	}
}

func TestOneNodeAlone(t *testing.T) {
	addresses := servers.Addresses(t, 3)
	url := nodeURL(t, addresses[0])
	c := storetest.Open(t, url)
	before, err := c.TryLock(t.Context(), "x")
	storetest.Must(t, err)

	// If the first lost its folder it would form a cluster again, so none may join it.
	storetest.Busy(t, storetest.Open(t, nodeURL(t, addresses[1], addresses[0])), "x")
	time.Sleep(time.Second)
	if members, err := raft.Members(t.Context(), "raft://"+addresses[0]); len(members) != 1 {
		t.Errorf("the members are %v (%v)", members, err)
	}
	storetest.Refused(t, strings.Replace(url, addresses[0], addresses[2], 1), anylock.ErrInvalid, "") // its folder is in use

	storetest.Must(t, c.Close())
	storetest.Refused(t, strings.Replace(url, addresses[0], addresses[2], 1), anylock.ErrInvalid, "") // and is not another's
	if after := storetest.Lock(t, storetest.Open(t, url), "x"); after.Token() <= before.Token() {
		t.Errorf("token %d came after %d", after.Token(), before.Token())
	}
}

func TestAClaimThatIsLeftOutlastsItsOwnNode(t *testing.T) {
	url := nodeURL(t, servers.Addresses(t, 1)[0])
	conn := storetest.Connect(t, storetest.Backend(t, url), "anylock")
	storetest.Acquire(t, conn, storetest.Claims("x"))
	storetest.Must(t, conn.Close(storetest.Within(t)))
	storetest.Busy(t, storetest.Open(t, url), "x")
}

func TestWrongURLs(t *testing.T) {
	address := servers.Addresses(t, 1)[0]
	_, port, _ := net.SplitHostPort(address)
	for url, want := range map[string]string{
		"raft://" + address + "?peers=" + address:    "folder",
		nodeURL(t, "0.0.0.0:"+port):                  "use listen",
		nodeURL(t, address) + "&listen=:" + port:     "insecure=true",
		nodeURL(t, address) + "&tls=true":            "tls_ca",
		nodeURL(t, address, "localhost:"+port):       "spell",
		"raft://u:hunter2@" + address + "?timeout=1": "mutual TLS",
	} {
		if err := storetest.Refused(t, url, anylock.ErrInvalid, "hunter2"); !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %q, want %q in it", url, err, want)
		}
	}
}

func TestMutualTLS(t *testing.T) {
	peers, ours, theirs := servers.Addresses(t, 2), servers.PeerTLS(t), servers.PeerTLS(t)
	for _, address := range peers {
		storetest.Open(t, nodeURL(t, address, peers...)+"&"+ours)
	}
	client := "raft://" + strings.Join(peers, ",") + "?"
	storetest.Exercise(t, storetest.ByURL(t, client+ours))
	authority, _, _ := strings.Cut(ours, "&")
	_, stranger, _ := strings.Cut(theirs, "&")
	for _, params := range []string{authority, authority + "&" + stranger, theirs} {
		storetest.Refused(t, client+params, anylock.ErrDenied, "")
	}
	storetest.Refused(t, client+"timeout=1", anylock.ErrUnavailable, "")
}

func TestMembersChangeWhileALockIsHeld(t *testing.T) {
	c, ctx := startCluster(t), t.Context()
	spare := servers.Addresses(t, 2)
	everywhere := "raft://" + strings.Join(slices.Concat(c.addresses, spare), ",")
	a, b := storetest.Open(t, everywhere+"?"+patient), storetest.Open(t, everywhere+"?"+patient)
	held := storetest.Lock(t, a, "x")

	for _, address := range spare {
		c.addresses = append(c.addresses, address)
		c.nodes = append(c.nodes, newProcess(t, address, c.addresses))
		storetest.Must(t, c.whole(ctx))
		gone := c.nodes[0]
		c.nodes, c.addresses = c.nodes[1:], c.addresses[1:]
		storetest.Must(t, errors.Join(raft.Remove(ctx, c.url()+"?timeout=20", gone.address), gone.kill(), c.whole(ctx)))
	}
	c.nodes[0].peers = c.addresses // the last of the first three
	storetest.Must(t, errors.Join(c.nodes[0].wipe(), c.nodes[0].start(), c.whole(ctx)))
	storetest.Is(t, raft.Remove(ctx, c.url(), "nobody:1"), anylock.ErrInvalid)

	storetest.Must(t, poll(ctx, func() error { return b.Ping(ctx) }))
	storetest.Busy(t, b, "x")
	storetest.Must(t, held.Err())
}

func TestAMinorityGrantsNothing(t *testing.T) {
	c, ctx := startCluster(t), t.Context()
	lone, err := c.leader(ctx)
	storetest.Must(t, err)
	a := storetest.Open(t, "raft://"+lone.address+"?ttl=6&timeout=3")
	held := storetest.Lock(t, a, "x")
	storetest.Must(t, c.isolate(lone))

	others := slices.DeleteFunc(slices.Clone(c.addresses), func(address string) bool { return address == lone.address })
	storetest.Is(t, raft.Remove(ctx, "raft://"+lone.address+"?timeout=1", others[0]), anylock.ErrUnavailable)
	_, err = a.TryLockTimeout(ctx, "y", time.Second)
	storetest.Is(t, err, anylock.ErrUnavailable)
	storetest.Lock(t, storetest.Open(t, "raft://"+strings.Join(others, ",")+"?"+patient), "x")
	storetest.Is(t, held.Err(), anylock.ErrLost)
}

func TestEmptiedNodesFormNoSecondCluster(t *testing.T) {
	c, ctx := startCluster(t), t.Context()
	storetest.Lock(t, storetest.Open(t, c.url()+"?timeout=3"), "x")
	emptied := "raft://" + strings.Join(c.addresses[:2], ",") + "?timeout=4"
	storetest.Must(t, errors.Join(c.nodes[2].pause(), c.nodes[0].wipe(), c.nodes[1].wipe(), c.nodes[0].start(), c.nodes[1].start()))
	_, err := anylock.Open(ctx, emptied)
	storetest.Is(t, err, anylock.ErrUnavailable)

	// Nor do their votes elect the survivor, which may lack a grant.
	storetest.Must(t, c.nodes[2].resume())
	_, err = anylock.Open(ctx, emptied)
	storetest.Is(t, err, anylock.ErrUnavailable)
}

func TestACrashDuringASnapshot(t *testing.T) {
	address := servers.Addresses(t, 1)[0]
	node := newProcess(t, address, nil)
	c := storetest.Open(t, "raft://"+address+"?"+patient)
	value := anylock.WithValue(make([]byte, 4096)) // so that a snapshot takes a while
	var last *anylock.Lease
	for i := range 1000 {
		last = storetest.Lock(t, c, fmt.Sprint(i), value)
	}
	snapshots := func(pattern string) int {
		found, _ := filepath.Glob(filepath.Join(node.dir, "snapshots", pattern))
		return len(found)
	}
	for start := time.Now(); snapshots("*.tmp") == 0; {
		if time.Since(start) > 3*time.Minute {
			t.Fatal("the node was never killed during a snapshot")
		}
		fmt.Fprintln(node.input, "snapshot")
		for ctx := storetest.Within(t); snapshots("*") == 0; {
			storetest.Must(t, ctx.Err())
		}
		node.kill()
		if snapshots("*.tmp") == 0 {
			os.RemoveAll(filepath.Join(node.dir, "snapshots")) // the log is still whole
			storetest.Must(t, errors.Join(node.start(), poll(t.Context(), func() error { return c.Ping(t.Context()) })))
		}
	}
	storetest.Must(t, node.start())
	other := storetest.Open(t, "raft://"+address+"?"+patient)
	storetest.Busy(t, other, "999")
	if next := storetest.Lock(t, other, "new"); next.Token() <= last.Token() || snapshots("*.tmp") > 0 {
		t.Errorf("token %d came after %d, or the unfinished snapshot is still there", next.Token(), last.Token())
	}
}

func TestCallsShareOneDial(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	storetest.Must(t, err)
	defer silent.Close()
	var dials atomic.Int64
	address := servers.Addresses(t, 1)[0]
	node, err := raft.Start(raft.Config{Address: address, Peers: []string{silent.Addr().String()}, Dir: t.TempDir(),
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			dials.Add(1)
			return new(net.Dialer).DialContext(ctx, network, address)
		}})
	storetest.Must(t, err)
	defer node.Close()

	c := storetest.Over(t, node)(anylock.WithTimeout(500 * time.Millisecond))
	var calls sync.WaitGroup
	for range 200 {
		calls.Go(func() { c.Inspect(t.Context(), "x") })
	}
	if calls.Wait(); dials.Load() > 20 {
		t.Errorf("200 calls made %d connections to a silent node", dials.Load())
	}
}
