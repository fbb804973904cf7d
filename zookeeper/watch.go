package zookeeper

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"
)

// maxWatched is the most znodes that a claim watches one by one.
const maxWatched = 16

// watches lets waits share a watch. go-zookeeper cannot cancel one, so each wait
// that timed out would otherwise leave its own behind.
type watches struct {
	mu     sync.Mutex
	byPath map[string]context.Context // each ends when its watch fires
}

// watch returns a context that ends when a znode changes, or at once if it is gone.
func (s *session) watch(ctx context.Context, path string) (context.Context, error) {
	w := &s.watches
	w.mu.Lock()
	fired := w.byPath[path]
	w.mu.Unlock()
	if fired != nil {
		return fired, nil
	}
	return call(ctx, s, func(l *link) (context.Context, error) {
		// ExistsW would leave a watch for ever on a znode that is gone.
		_, _, events, err := l.client.GetW(path)
		if err != nil {
			return nil, err
		}
		fired, fire := context.WithCancel(context.Background())
		w.mu.Lock()
		defer w.mu.Unlock()
		w.byPath[path] = fired
		l.onFire(events, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			delete(w.byPath, path)
			fire()
		})
		return fired, nil
	})
}

// awaitChange returns when one of a lock's children may be gone.
func (s *session) awaitChange(ctx context.Context, dir string, blockers []string) error {
	if len(blockers) > maxWatched {
		return s.awaitChildren(ctx, dir, blockers)
	}
	ctx, wake := context.WithCancel(ctx)
	defer wake()
	for _, child := range blockers {
		fired, err := s.watch(ctx, dir+"/"+child)
		if errors.Is(err, zk.ErrNoNode) || ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		defer context.AfterFunc(fired, wake)()
	}
	<-ctx.Done()
	return nil
}

func (s *session) awaitChildren(ctx context.Context, dir string, blockers []string) error {
	fired := make(chan struct{})
	children, err := call(ctx, s, func(l *link) ([]string, error) {
		children, _, events, err := l.client.ChildrenW(dir)
		if err == nil {
			l.onFire(events, func() { close(fired) })
		}
		return children, err
	})
	if err != nil {
		return ignore(err, zk.ErrNoNode)
	}
	slices.Sort(children)
	for _, child := range blockers {
		if _, there := slices.BinarySearch(children, child); !there {
			return nil
		}
	}
	select {
	case <-fired:
	case <-ctx.Done():
	}
	return nil
}
