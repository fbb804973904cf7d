// Package sessions lets claims share the leases or sessions of a store.
//
// A session keeps alive whatever was written with it, even by a request that
// arrives after its claim's release. So a session on which an acquire had an
// unknown outcome takes no new claims, and that claim's release is repeated for as
// long as the session's other claims keep it alive.
package sessions

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

const (
	// capacity is the most claims on a session, so that it can be listed in one request.
	capacity = 1024
	// maxParts is for how many sessions one batch has requests in flight at once.
	maxParts = 8
)

// ErrGone says that the store no longer has a session.
var ErrGone = errors.New("the session has ended")

// Unwritten marks the error of an acquire that the store refused outright. The claim
// cannot appear later, so its session stays in use. Otherwise a client that is refused
// again and again would make a session for each attempt.
func Unwritten(err error) error { return unwrittenError{err} }

type unwrittenError struct{ error }

func (e unwrittenError) Unwrap() error { return e.error }

// ClaimErrors is an error of Present that concerns only some of its claims. It has an
// item for each claim, which is nil if Present's answer about that claim stands.
type ClaimErrors []error

func (e ClaimErrors) Error() string { return cmp.Or(e...).Error() }

// Store is what a driver does for a Pool.
type Store interface {
	// CreateSession returns a new session and the TTL that the store applies.
	CreateSession(ctx context.Context, ttl time.Duration) (Session, time.Duration, error)
	// Remove is backend.Conn's Release.
	Remove(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error
}

// A Session keeps what was written with it for as long as it is kept alive.
type Session interface {
	// ID is what to write with now.
	ID() string
	// KeepAlive restarts the TTL, or gives ErrGone.
	KeepAlive(ctx context.Context) error
	// Present says which of the claims are in the store, and kept by the last KeepAlive.
	// A claim that has a Seq counts only if it is still granted with that Seq.
	Present(ctx context.Context, claims []backend.Claim) ([]bool, error)
	// End removes the session and all that it keeps.
	End(ctx context.Context) error
}

// A Pool has one client's sessions.
type Pool struct {
	store Store
	tag   string // in its keys' names

	mu      sync.Mutex
	current map[time.Duration]*session // by the TTL asked for
	// creating has a context for each TTL whose next session is being made. It ends when other
	// batches are to stop waiting for that.
	creating map[time.Duration]context.Context
	all      map[*session]struct{}
	byClaim  map[string]slot
	taken    map[uint64]struct{} // the slots' hashes; a collision only wastes one
	seed     maphash.Seed
}

type session struct {
	Session
	ttl    time.Duration
	from   time.Time // when the last confirmed keep-alive was sent
	claims int
	gone   bool

	// An acquire that had no answer may still reach the store and write its claim's key. Such
	// claims are removed again at each renewal, and their slots stay taken until the session ends.
	uncertainClaims  []backend.Claim
	quarantinedSlots []slot
}

// NewPool returns an empty Pool.
func NewPool(store Store) *Pool {
	return &Pool{store: store, tag: strings.ToLower(rand.Text()[:16]),
		current: map[time.Duration]*session{}, creating: map[time.Duration]context.Context{},
		all: map[*session]struct{}{}, byClaim: map[string]slot{}, taken: map[uint64]struct{}{}, seed: maphash.MakeSeed()}
}

// Enqueue is backend.Conn's Acquire for claims on one session. It gives ErrGone,
// having reported nothing, if the session has ended.
type Enqueue func(ctx context.Context, session string, claims []backend.Claim, report backend.Report[backend.Standing]) error

// Acquire is backend.Conn's.
func (p *Pool) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing], enqueue Enqueue) error {
	wholeSeconds := func(cl *backend.Claim) time.Duration { return (cl.TTL + time.Second - 1).Truncate(time.Second) }
	batch.Run(batch.Split(claims, report, wholeSeconds), maxParts, func(ttl time.Duration, claims []backend.Claim, report backend.Report[backend.Standing]) error {
		err := p.acquire(ctx, ttl, claims, report, enqueue)
		if errors.Is(err, ErrGone) {
			err = p.acquire(ctx, ttl, claims, report, enqueue)
		}
		return err
	})
	return nil
}

func (p *Pool) acquire(ctx context.Context, ttl time.Duration, claims []backend.Claim, report backend.Report[backend.Standing], enqueue Enqueue) error {
	s, from, err := p.assign(ctx, ttl, claims)
	if err != nil {
		return err
	}

	id, answered := s.ID(), make([]bool, len(claims))
	err = enqueue(ctx, id, claims, func(i int, standing backend.Standing, err error) {
		answered[i] = true
		p.note(s, id, &claims[i], standing.State, err)
		standing.TTL, standing.From = s.ttl, from
		report(i, standing, err)
	})
	for i := range claims {
		if !answered[i] {
			p.note(s, id, &claims[i], backend.Absent, err)
		}
	}
	return err
}

// note takes the outcome of a claim that was sent with a session's ID.
func (p *Pool) note(s *session, id string, cl *backend.Claim, state backend.State, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case errors.Is(err, ErrGone):
		// If the session has had a new ID since, only the old one has ended.
		s.gone = s.gone || s.ID() == id
	case errors.As(err, new(unwrittenError)):
	case err != nil:
		s.uncertainClaims = append(s.uncertainClaims, backend.Claim{Name: cl.Name, Details: backend.Details{ID: cl.ID}})
		p.quarantineLocked(cl)
	case state != backend.Absent:
		return
	}
	p.forgetLocked(cl)
}

// refresh keeps s alive unless that was done within age, and returns the time from which its
// TTL counts.
func (p *Pool) refresh(ctx context.Context, s *session, age time.Duration) (time.Time, error) {
	p.mu.Lock()
	from, gone, sent := s.from, s.gone, time.Now()
	p.mu.Unlock()
	if gone {
		return from, ErrGone
	}
	if sent.Sub(from) < age {
		return from, nil
	}
	err := s.KeepAlive(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.gone = s.gone || errors.Is(err, ErrGone); err == nil && sent.After(s.from) {
		s.from = sent
	}
	return s.from, err
}

// Renew is backend.Conn's.
func (p *Pool) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	batch.Run(batch.Split(claims, report, p.sessionOf), maxParts, func(s *session, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
		from, present, err := p.renew(ctx, s, claims)
		failures, partial := errors.AsType[ClaimErrors](err)
		if partial {
			err = nil
		}
		if err != nil && !errors.Is(err, ErrGone) {
			return err
		}
		for i := range claims {
			if partial && failures[i] != nil {
				report(i, backend.Renewal{}, failures[i])
				continue
			}
			report(i, backend.Renewal{Alive: err == nil && present[i], From: from}, nil)
		}
		if err == nil {
			p.removeUncertain(ctx, s)
		}
		return nil
	})
	return nil
}

func (p *Pool) renew(ctx context.Context, s *session, claims []backend.Claim) (from time.Time, present []bool, err error) {
	if s == nil {
		return from, nil, ErrGone
	}
	if from, err = p.refresh(ctx, s, s.ttl/20); err != nil {
		return from, nil, err
	}
	present, err = s.Present(ctx, claims)
	return from, present, err
}

func (p *Pool) removeUncertain(ctx context.Context, s *session) {
	p.mu.Lock()
	uncertain := slices.Clone(s.uncertainClaims)
	p.mu.Unlock()
	for claims := range slices.Chunk(uncertain, backend.MaxBatch) {
		_ = p.store.Remove(ctx, claims, func(int, bool, error) {}) // the next renewal tries again
	}
}

func (p *Pool) sessionOf(cl *backend.Claim) *session {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byClaim[cl.ID].session
}

// SessionOf returns the ID of a claim's session, or "".
func (p *Pool) SessionOf(cl *backend.Claim) string {
	if s := p.sessionOf(cl); s != nil {
		return s.ID()
	}
	return ""
}

// Release is backend.Conn's.
func (p *Pool) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return p.store.Remove(ctx, claims, func(i int, found bool, err error) {
		// Without a Ref, this may be ForceUnlock of one of the client's own claims. Its holder goes
		// on renewing it, so it keeps its slot until the holder releases it too.
		if err == nil && claims[i].Ref != "" {
			p.Forget(&claims[i])
		}
		report(i, found, err)
	})
}

// Forget takes note that one of the client's claims is no longer in the store.
func (p *Pool) Forget(cl *backend.Claim) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forgetLocked(cl)
}

// Close ends the sessions.
func (p *Pool) Close(ctx context.Context) error {
	p.mu.Lock()
	all := slices.Collect(maps.Keys(p.all))
	p.mu.Unlock()
	var errs []error
	for _, s := range all {
		errs = append(errs, s.End(ctx))
	}
	return errors.Join(errs...)
}
