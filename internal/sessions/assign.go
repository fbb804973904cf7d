package sessions

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/anylock/anylock/backend"
)

// creationWait is how long batches wait for a session that another batch is making. That request
// may hang on a dead connection, so one of them then tries too.
const creationWait = 500 * time.Millisecond

// assign places claims on a session that has most of its TTL ahead of it, and returns the time
// from which that TTL counts.
//
// Batches come concurrently. They take their room in the same step that finds it, so that no
// session gets more than its capacity. When there is none, one of them makes a session for all,
// since each session costs a request at every renewal.
func (p *Pool) assign(ctx context.Context, ttl time.Duration, claims []backend.Claim) (*session, time.Time, error) {
	for {
		p.mu.Lock()
		s, creation := p.current[ttl], p.creating[ttl]
		switch {
		case s != nil && s.takes(len(claims)):
			p.placeLocked(s, claims)
			p.mu.Unlock()
			from, err := p.refresh(ctx, s, s.ttl/5)
			if err != nil {
				p.forgetAll(claims)
			}
			if !errors.Is(err, ErrGone) {
				return s, from, err
			}
		case creation != nil && creation.Err() == nil:
			p.mu.Unlock()
			select {
			case <-creation.Done():
			case <-ctx.Done():
				return nil, time.Time{}, ctx.Err()
			}
		default:
			creation, finish := context.WithTimeout(context.Background(), creationWait)
			p.creating[ttl] = creation
			p.mu.Unlock()
			s, from, err := p.create(ctx, ttl, claims)
			finish()
			return s, from, err
		}
	}
}

// takes says whether n new claims may go on the session.
func (s *session) takes(n int) bool {
	return !s.gone && len(s.uncertainClaims) == 0 && s.claims+n <= capacity && time.Since(s.from) < s.ttl
}

// create makes the current session for a TTL, and places claims on it.
func (p *Pool) create(ctx context.Context, ttl time.Duration, claims []backend.Claim) (_ *session, from time.Time, err error) {
	from = time.Now()
	s := &session{from: from}
	if s.Session, s.ttl, err = p.store.CreateSession(ctx, ttl); err != nil {
		return nil, from, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropEndedLocked()
	p.current[ttl], p.all[s] = s, struct{}{}
	p.placeLocked(s, claims)
	return s, from, nil
}

// dropEndedLocked forgets the sessions that the store no longer has. Consul keeps one for up to
// twice its TTL.
func (p *Pool) dropEndedLocked() {
	ended := func(s *session) bool { return s.gone || time.Since(s.from) > 3*s.ttl }
	for s := range p.all {
		if ended(s) {
			delete(p.all, s)
			p.vacateLocked(s.quarantinedSlots...)
		}
	}
	maps.DeleteFunc(p.current, func(_ time.Duration, s *session) bool { return ended(s) })
	maps.DeleteFunc(p.creating, func(_ time.Duration, creation context.Context) bool { return creation.Err() != nil })
}

func (p *Pool) forgetAll(claims []backend.Claim) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range claims {
		p.forgetLocked(&claims[i])
	}
}
