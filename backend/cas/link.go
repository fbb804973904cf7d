package cas

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/cashooks"
)

// A lane is a kind of request. Each has its own room, so that nothing starves renewal or clean-up.
type lane int

const (
	tidying lane = iota
	usual
	releasing
	renewing
)

// reopenPause is the least time between two calls of Open.
const reopenPause = 250 * time.Millisecond

// errCutOff stands for a conflict that may be with the request's own first try.
var errCutOff = errors.New("the credentials expired during a write")

// A link has the current Store, and replaces one that has stopped answering.
type link struct {
	machine cashooks.Machine
	tasks   *tasks
	open    func(context.Context) (Store, error)
	lanes   [renewing + 1]chan struct{}
	opening flight

	mu       sync.Mutex
	current  *opened // nil until it is needed
	openedAt time.Time
	failure  error // of the last Open
}

type opened struct {
	Store
	life   context.Context // ends when it is replaced
	retire context.CancelFunc
	// link.mu guards these.
	users, answers int
}

func newLink(machine cashooks.Machine, t *tasks, requests int, open func(context.Context) (Store, error)) *link {
	l := &link{machine: machine, tasks: t, open: open}
	for i := range l.lanes {
		l.lanes[i] = make(chan struct{}, requests)
	}
	return l
}

// take returns the current Store, and how many answers it has given. giveBack must follow.
func (l *link) take(ctx context.Context) (_ *opened, answers int, _ error) {
	for {
		l.mu.Lock()
		o, failure := l.current, l.failure
		if o != nil {
			defer l.mu.Unlock()
			o.users++
			return o, o.answers, nil
		}
		l.mu.Unlock()
		if err := l.opening.join(l.tasks, l.reopen).wait(ctx); err != nil {
			if ctx.Err() != nil && failure != nil { // That says more.
				return nil, 0, failure
			}
			return nil, 0, err
		}
	}
}

func (l *link) reopen(ctx context.Context) error {
	l.mu.Lock()
	isOpen, pause := l.current != nil, reopenPause-l.machine.Now().Sub(l.openedAt)
	l.mu.Unlock()
	if isOpen {
		return nil
	} else if pause > 0 {
		l.machine.Sleep(ctx, pause, nil)
	}
	store, err := l.open(ctx)
	if err == nil && l.tasks.life.Err() != nil {
		err = errors.Join(errClosed, store.Close(ctx))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.openedAt, l.failure = l.machine.Now(), err; err == nil {
		l.current = &opened{Store: store}
		l.current.life, l.current.retire = context.WithCancel(l.tasks.life)
	}
	return err
}

// giveBack closes a Store that has been replaced once its last request is over, since that may still succeed.
func (l *link) giveBack(o *opened) {
	l.mu.Lock()
	o.users--
	unused := o.users == 0 && o != l.current
	l.mu.Unlock()
	hangUp := func() {
		ctx, cancel := context.WithTimeout(l.tasks.life, l.tasks.timeout)
		defer cancel()
		_ = o.Close(ctx) // It has failed already.
	}
	if unused && !l.tasks.start(hangUp) {
		hangUp()
	}
}

// use makes one request.
func (l *link) use(ctx context.Context, in lane, request func(Store) error) error {
	select {
	case l.lanes[in] <- struct{}{}:
		defer func() { <-l.lanes[in] }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	expired, err := l.try(ctx, request)
	if expired { // The credentials may have been rotated.
		if _, err = l.try(ctx, request); errors.Is(err, ErrConflict) {
			return errCutOff
		}
	}
	return err
}

// try also says whether a Store was refused that used to be accepted.
func (l *link) try(ctx context.Context, request func(Store) error) (expired bool, err error) {
	o, answers, err := l.take(ctx)
	if err != nil {
		return false, err
	}
	defer l.giveBack(o)
	start := l.machine.Now()
	err = request(o.Store)

	l.mu.Lock()
	defer l.mu.Unlock()
	expired = errors.Is(err, backend.ErrDenied) && o.answers > 0
	hadItsChance := ctx.Err() == nil || l.machine.Now().Sub(start) >= l.tasks.timeout/8
	switch {
	case err == nil, errors.Is(err, ErrConflict), errors.Is(err, backend.ErrInvalid):
		o.answers++
	case o == l.current && (expired || o.answers == answers && hadItsChance):
		l.current = nil
		o.retire()
	}
	return expired, err
}

func (l *link) read(ctx context.Context, in lane, key string, need freshness) (r Record, err error) {
	err = l.use(ctx, in, func(s Store) (err error) {
		if p, ok := s.(Peeker); ok && need < latest {
			r, err = p.Peek(ctx, key)
		} else {
			r, err = s.Get(ctx, key)
		}
		return err
	})
	r.Key = key
	return r, err
}

// has says whether the current Store implements an optional interface.
func has[I any](l *link) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == nil {
		return false
	}
	_, ok := l.current.Store.(I)
	return ok
}

func (l *link) close(ctx context.Context) error {
	l.mu.Lock()
	o := l.current
	l.current = nil
	inUse := o == nil || o.users > 0 // and the last user closes it
	l.mu.Unlock()
	if inUse {
		return nil
	}
	return o.Close(ctx)
}
