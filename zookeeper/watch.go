package zookeeper

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-zookeeper/zk"
)

// maxWatched is the most znodes that a claim watches one by one.
const maxWatched = 16

// watches lets waits share a watch. go-zookeeper cannot cancel one, so each wait
// that timed out would otherwise leave its own behind.
type watches struct {
	unfired atomic.Int32 // of all kinds

	mu     sync.Mutex
	byPath map[string]context.Context // each ends when its watch fires
}

// onFire calls fire when a watch that the server has set fires, or is lost with its session.
func (w *watches) onFire(events <-chan zk.Event, fire func()) {
	w.unfired.Add(1)
	go func() {
		<-events
		w.unfired.Add(-1)
		fire()
	}()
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
	return call(ctx, s, func(z *zk.Conn) (context.Context, error) {
		// ExistsW would leave a watch for ever on a znode that is gone.
		_, _, events, err := z.GetW(path)
		if err != nil {
			return nil, err
		}
		fired, fire := context.WithCancel(context.Background())
		w.mu.Lock()
		defer w.mu.Unlock()
		w.byPath[path] = fired
		w.onFire(events, func() {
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
	children, err := call(ctx, s, func(z *zk.Conn) ([]string, error) {
		children, _, events, err := z.ChildrenW(dir)
		if err == nil {
			s.watches.onFire(events, func() { close(fired) })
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
