package servers

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// Ports come from below every system's default ephemeral range, so that no
// outgoing connection takes the port of a killed node.
const (
	firstPort = 12000
	lastPort  = 32000
	blockSize = 25 // a guard, and enough for the largest store
)

// portBlock is a run of ports that belongs to one store. Listening on the
// first claims them all against other test binaries, and the claim ends with
// the process.
type portBlock struct {
	guard net.Listener
	next  int
	end   int
}

func reservePorts() (*portBlock, error) {
	var err error
	for _, i := range rand.Perm((lastPort - firstPort) / blockSize) {
		var block *portBlock
		if block, err = claimBlock(firstPort + i*blockSize); err == nil {
			return block, nil
		}
	}
	return nil, fmt.Errorf("no free ports from %d to %d: %w", firstPort, lastPort, err)
}

func claimBlock(base int) (*portBlock, error) {
	guard, err := net.Listen("tcp", address(base))
	if err != nil {
		return nil, err
	}
	b := &portBlock{guard: guard, next: base + 1, end: base + blockSize}
	for port := b.next; port < b.end; port++ {
		l, err := net.Listen("tcp", address(port))
		if err != nil {
			b.release()
			return nil, err
		}
		_ = l.Close()
	}
	return b, nil
}

func (b *portBlock) take() int {
	if b.next == b.end {
		panic("servers: a store needs more ports than blockSize allows")
	}
	b.next++
	return b.next - 1
}

func (b *portBlock) release() { _ = b.guard.Close() }

// Addresses reserves n addresses on loopback until the test ends, for servers that
// the test starts itself.
func Addresses(t testing.TB, n int) []string {
	t.Helper()
	ports, err := reservePorts()
	check(t, err)
	t.Cleanup(ports.release)
	addresses := make([]string, n)
	for i := range addresses {
		addresses[i] = address(ports.take())
	}
	return addresses
}
