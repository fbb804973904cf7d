package zookeeper

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dial"
	"github.com/anylock/anylock/internal/secret"
)

// These bound the goroutines that wait for the server. Acquires and checks can make thousands of
// requests at once, so the transactions that renew and release have room of their own.
const maxOrdinary, maxUrgent = 512, 128

// A session is one ZooKeeper session. It lets requests end with a context, which go-zookeeper's
// do not.
type session struct {
	ensemble         *ensemble
	settings         backend.Settings
	root             string // "" or the namespace's path
	ordinary, urgent *semaphore.Weighted
	heartbeat        heartbeat
	nudger           nudger
	watches          watches
	// unansweredCreates counts the creates that may still happen, though their callers have gone.
	unansweredCreates atomic.Int32

	mu     sync.Mutex
	link   *link // nil until the first request
	closed bool
}

func newSession(e *ensemble, settings backend.Settings, root string) *session {
	s := &session{ensemble: e, settings: settings, root: root,
		ordinary: semaphore.NewWeighted(maxOrdinary), urgent: semaphore.NewWeighted(maxUrgent)}
	s.heartbeat.Do, s.nudger.Do, s.watches.byPath = s.beat, s.nudge, map[string]context.Context{}
	return s
}

func (s *session) top() string { return cmp.Or(s.root, "/") }

// current returns the link. It replaces one that has been down for longer than its
// session could live: a restored ensemble would refuse that one for ever.
func (s *session) current() (*link, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, zk.ErrClosing
	}
	if s.link != nil && s.link.outlivedSession() {
		go s.link.close(context.Background())
		s.link = nil
	}
	var err error
	if s.link == nil {
		s.link, err = newLink(s.ensemble, s.settings)
	}
	return s.link, err
}

// ttl is the session timeout, once a request has succeeded.
func (s *session) ttl() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.link == nil {
		return 0
	}
	return time.Duration(s.link.timeout.Load())
}

func call[T any](ctx context.Context, s *session, do func(*link) (T, error)) (T, error) {
	return callIn(ctx, s, s.ordinary, do, nil)
}

// callIn makes a request once there is a connection and room. If ctx ends first, it gives
// abandon a channel that is closed when the request can have no more effect.
func callIn[T any](ctx context.Context, s *session, room *semaphore.Weighted, do func(*link) (T, error), abandon func(done <-chan struct{})) (T, error) {
	var value, none T
	l, err := s.current()
	if err == nil {
		err = l.await(ctx)
	}
	if err == nil {
		err = room.Acquire(ctx, 1)
	}
	if err != nil {
		return none, err
	}
	s.nudger.begin()
	defer s.nudger.end()
	heard, start, done := l.reads.Load(), time.Now(), make(chan struct{})
	go func() {
		defer room.Release(1)
		defer close(done)
		err = s.ensemble.logins.Do(ctx, func(login secret.Login) (err error) {
			if err = l.logIn(login); err == nil {
				value, err = do(l)
			}
			return err
		}, func(err error) bool { return errors.Is(err, zk.ErrNoAuth) })
	}()
	select {
	case <-done:
		return value, explain(err)
	case <-ctx.Done():
	}
	if abandon != nil {
		abandon(done)
	}
	// go-zookeeper would wait two thirds of the session timeout before it left a silent server.
	if l.reads.Load() == heard && dial.Hung(ctx, start, s.settings.Timeout) {
		l.hangUp()
	}
	return none, ctx.Err()
}

// A closeFunc is link.close or link.disconnect.
type closeFunc func(*link, context.Context)

func (s *session) close(ctx context.Context, end closeFunc) {
	s.heartbeat.Stop()
	s.nudger.Stop()
	s.mu.Lock()
	s.closed = true
	l := s.link
	s.mu.Unlock()
	if l != nil {
		end(l, ctx)
	}
}
