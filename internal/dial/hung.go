package dial

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"
)

// Hung says whether a request has timed out on a connection that has been silent since the given
// time, and for so long that the connection should be replaced. timeout is the client's.
//
// A probe of the store's health waits for longer than this, and then tries again. It thus gets a
// new connection before the store is taken for down.
func Hung(ctx context.Context, silentSince time.Time, timeout time.Duration) bool {
	return errors.Is(ctx.Err(), context.DeadlineExceeded) && time.Since(silentSince) > timeout/4
}

// Watch readies a connection for CloseIfHung.
func Watch(conn net.Conn) net.Conn { return &watched{Conn: conn, opened: time.Now()} }

// CloseIfHung closes the connection of a failed request, if it has been silent since the request was
// sent and is Hung. HTTP/2 would go on using it for all requests. The connection is given by its
// LocalAddr, which is all that gRPC tells of it.
func CloseIfHung(ctx context.Context, local net.Addr, sent time.Time, timeout time.Duration) {
	if end, ok := local.(watchedEnd); ok && end.conn.silentSince(sent) && Hung(ctx, sent, timeout) {
		_ = end.conn.Close()
	}
}

type watched struct {
	net.Conn
	opened   time.Time
	lastRead atomic.Int64 // a time.Duration since opened
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	w.lastRead.Store(int64(time.Since(w.opened)))
	return n, err
}

func (w *watched) silentSince(t time.Time) bool {
	return time.Duration(w.lastRead.Load()) < t.Sub(w.opened)
}

type watchedEnd struct {
	net.Addr
	conn *watched
}

func (w *watched) LocalAddr() net.Addr { return watchedEnd{w.Conn.LocalAddr(), w} }
