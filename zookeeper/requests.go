package zookeeper

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/go-zookeeper/zk"
)

// maxParallel is the most requests that one step of a call makes at once.
const maxParallel = 64

// each makes n requests at once, which the server can commit together.
func each(n int, do func(i int) error) error {
	if n == 1 {
		return do(0)
	}
	errs := make([]error, n)
	var wg sync.WaitGroup
	var next atomic.Int64
	for range min(n, maxParallel) {
		wg.Go(func() {
			for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
				errs[i] = do(int(i))
			}
		})
	}
	wg.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

type node struct {
	data []byte
	stat *zk.Stat // nil if it does not exist
}

func (s *session) get(ctx context.Context, path string) (node, error) {
	n, err := call(ctx, s, func(l *link) (n node, err error) {
		n.data, n.stat, err = l.client.Get(path)
		return n, err
	})
	if err != nil {
		return node{}, ignore(err, zk.ErrNoNode)
	}
	return n, nil
}

func (s *session) children(ctx context.Context, path string) ([]string, error) {
	children, err := call(ctx, s, func(l *link) ([]string, error) {
		children, _, err := l.client.Children(path)
		return children, err
	})
	return children, ignore(err, zk.ErrNoNode)
}

// sync makes the reads that follow see what had been written through any server.
func (s *session) sync(ctx context.Context) error {
	_, err := call(ctx, s, func(l *link) (string, error) { return l.client.Sync("/") })
	return err
}

// syncAhead is sync, but returns once the request has been written or has failed. The server answers
// a session in order, so reads may follow at once, and count if the returned function gives no error.
func (s *session) syncAhead(ctx context.Context) (answer func() error) {
	written, done := make(chan struct{}), make(chan error, 1)
	onWrite := sync.OnceFunc(func() { close(written) })
	go func() {
		_, err := call(ctx, s, func(l *link) (string, error) {
			path := "/" + rand.Text() // by which the socket knows the request; it need not exist
			l.syncs.Store(path, onWrite)
			defer l.syncs.Delete(path)
			return l.client.Sync(path)
		})
		done <- err
	}()
	select {
	case <-written:
		return sync.OnceValue(func() error { return <-done })
	case err := <-done:
		return func() error { return err }
	}
}

// passLeader is sync with a quorum behind it. A leader that has been deposed, and does
// not know it yet, still answers a sync, but cannot commit a transaction.
func (s *session) passLeader(ctx context.Context) error {
	_, _, err := s.multi(ctx, exists(s.top()))
	return ignore(err, zk.ErrNoNode)
}

func exists(path string) any { return &zk.CheckVersionRequest{Path: path, Version: -1} }

func (s *session) delete(ctx context.Context, path string, version int32) error {
	_, err := call(ctx, s, func(l *link) (struct{}, error) { return struct{}{}, l.client.Delete(path, version) })
	return err
}

// multi runs a transaction. If an operation fails, it returns that one's position.
// The client types the operations as any.
func (s *session) multi(ctx context.Context, ops ...any) (results []zk.MultiResponse, failed int, err error) {
	room := s.urgent // Apart from acquires, nearly all transactions are a holder's.
	var abandon func(<-chan struct{})
	if _, creates := ops[0].(*zk.CreateRequest); creates {
		room, abandon = s.ordinary, func(done <-chan struct{}) {
			s.unansweredCreates.Add(1)
			go func() {
				<-done
				s.unansweredCreates.Add(-1)
			}()
		}
	}
	results, err = callIn(ctx, s, room, func(l *link) ([]zk.MultiResponse, error) { return l.client.Multi(ops...) }, abandon)
	for i, r := range results {
		if r.Error != nil {
			return nil, i, explain(r.Error)
		}
	}
	if err == nil && len(results) != len(ops) {
		err = fmt.Errorf("a transaction of %d operations has %d results", len(ops), len(results))
	}
	return results, -1, err
}
