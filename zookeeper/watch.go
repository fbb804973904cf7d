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

// watch returns a context that ends when a znode changes, with the cause zk.ErrNoNode if it
// was deleted. That is its error if the znode is gone already.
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
		fired, fire := context.WithCancelCause(context.Background())
		w.mu.Lock()
		defer w.mu.Unlock()
		w.byPath[path] = fired
		l.onFire(events, func(e zk.Event) {
			w.mu.Lock()
			defer w.mu.Unlock()
			delete(w.byPath, path)
			if e.Type == zk.EventNodeDeleted {
				fire(zk.ErrNoNode)
			}
			fire(nil)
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

// awaitSuccession is awaitChange for a claim that has only one znode ahead of it. It says whether that
// was deleted while the claim's own was there, which is a grant with no further request. One
// connection's events come in order, so an earlier deletion of the claim's would have been seen.
func (s *session) awaitSuccession(ctx context.Context, ahead, own string) (granted bool, err error) {
	ctx, returned := context.WithCancel(ctx)
	defer returned()
	w, err := call(ctx, s, func(l *link) (w ownWatch, err error) {
		w.link, w.connection = l, l.connection()
		if _, _, w.events, err = l.client.GetW(own); err == nil {
			// Until then the event stays in its channel, where it cannot be overtaken.
			context.AfterFunc(ctx, func() { l.onFire(w.events, func(zk.Event) {}) })
		}
		return w, err
	})
	var fired context.Context
	if err == nil {
		fired, err = s.watch(ctx, ahead)
	}
	if err != nil {
		return false, ignore(err, zk.ErrNoNode, ctx.Err())
	}
	select {
	case <-fired.Done():
	case <-w.events:
		return false, nil
	case <-ctx.Done():
		return false, nil
	}
	// Once ctx has ended, the event may have been taken.
	untouched := len(w.events) == 0 && ctx.Err() == nil && w.link.connection() == w.connection
	return untouched && errors.Is(context.Cause(fired), zk.ErrNoNode), nil
}

type ownWatch struct {
	link       *link
	connection <-chan struct{}
	events     <-chan zk.Event
}

func (s *session) awaitChildren(ctx context.Context, dir string, blockers []string) error {
	fired := make(chan struct{})
	children, err := call(ctx, s, func(l *link) ([]string, error) {
		children, _, events, err := l.client.ChildrenW(dir)
		if err == nil {
			l.onFire(events, func(zk.Event) { close(fired) })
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
