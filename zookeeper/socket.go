package zookeeper

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"
)

// Some operation codes of ZooKeeper's protocol.
const opSync, opSetAuth, opSetWatches = 9, 100, 101

// opCode takes a request after the handshake. go-zookeeper writes each whole, and its length and
// its ID come first.
func opCode(request []byte) uint32 { return binary.BigEndian.Uint32(request[8:]) }

// A socket reads the session timeout from the server's first message, and serves link.muted and link.syncs.
type socket struct {
	net.Conn
	link    *link
	address string
	head    []byte // its length, the protocol's version, and the timeout in ms
}

const headSize = 12

func (s *socket) Read(p []byte) (int, error) {
	if len(s.head) == headSize {
		s.link.reads.Add(1)
		return s.Conn.Read(p)
	}
	// The client would wait for nearly seven session timeouts.
	_ = s.SetReadDeadline(time.Now().Add(s.link.handshakeTimeout))
	n, err := s.Conn.Read(p)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) { // a server that refuses says no more
		_ = s.link.fail(s.address, fmt.Errorf("%s %w", s.address, errNoSession))
	} else if err != nil {
		_ = s.link.fail(s.address, err)
	}
	if s.head = append(s.head, p[:min(n, headSize-len(s.head))]...); len(s.head) == headSize {
		if ms := int32(binary.BigEndian.Uint32(s.head[8:])); ms > 0 { // 0 says that the session has expired
			s.link.timeout.Store(int64(ms) * int64(time.Millisecond))
		}
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	n, err := 0, net.ErrClosed
	if !s.link.muted.Load() {
		n, err = s.Conn.Write(p)
	}
	if len(s.head) == headSize && opCode(p) == opSync {
		if written, ok := s.link.syncs.LoadAndDelete(string(p[16:])); ok { // The path follows its length.
			written.(func())()
		}
	}
	// A login's failure must show in the next Read. If it showed here, go-zookeeper would answer
	// the request twice, on a channel with room for one answer, and never reconnect.
	if err != nil && len(s.head) == headSize && opCode(p) == opSetAuth {
		_ = s.Close()
		return len(p), nil
	}
	return n, err
}
