package zookeeper

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/background"
)

const (
	// maxSessionBytes bounds the paths of one session's claims. The end of a session is
	// one transaction that lists them all. If that is over the servers' limit of 1 MiB,
	// they may write it and then be unable to read it, even after a restart.
	maxSessionBytes = 1_000_000
	// maxSessions leaves room for others, of the 60 connections that a server takes
	// from one address by default.
	maxSessions = 32
)

var errTooManyClaims = fmt.Errorf("the client has as many locks as fit in %d ZooKeeper sessions of %d bytes of paths each; use shorter names, or another client",
	maxSessions, maxSessionBytes)

// A pool spreads a client's claims over as few sessions as have room for them.
//
// A claim takes up room from before its create is sent until the server has said that
// it is not there, so a create that timed out counts too.
type pool struct {
	first  *session // for all that needs no claim; it stays open while it is empty
	closer background.Task

	mu      sync.Mutex
	members []*member
	byClaim map[string]placement // by ID
	closed  bool
}

type member struct {
	*session
	bytes int
}

type placement struct {
	member  *member
	bytes   int32
	granted bool
}

func newPool(first *session) *pool {
	p := &pool{first: first, members: []*member{{session: first}}, byClaim: map[string]placement{}}
	p.closer.Do = p.closeEmpty
	return p
}

// place finds a session for a new claim, or returns nil if all are full.
func (p *pool) place(id string, pathLength int) *session {
	bytes := 4 + pathLength // a path is stored after its length
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return p.first // which says that it is closed
	}
	at := slices.IndexFunc(p.members, func(m *member) bool { return m.bytes+bytes <= maxSessionBytes })
	if at < 0 {
		if at = len(p.members); at == maxSessions || bytes > maxSessionBytes {
			return nil
		}
		p.members = append(p.members, &member{session: newSession(p.first.ensemble, p.first.settings, p.first.root)})
	}
	m := p.members[at]
	m.bytes += bytes
	p.byClaim[id] = placement{member: m, bytes: int32(bytes)}
	return m.session
}

// forget frees the room of a claim that is not in the store, and cannot appear there.
func (p *pool) forget(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if at, ok := p.byClaim[id]; ok {
		delete(p.byClaim, id)
		if at.member.bytes -= int(at.bytes); at.member.bytes == 0 && at.member.session != p.first {
			p.closer.Within(idleTime)
		}
	}
}

func (p *pool) noteGrant(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if at, ok := p.byClaim[id]; ok {
		at.granted = true
		p.byClaim[id] = at
	}
}

// sessionOf returns the session of a claim, or the first for another client's claim.
func (p *pool) sessionOf(cl *backend.Claim) *session {
	p.mu.Lock()
	defer p.mu.Unlock()
	if at, ok := p.byClaim[cl.ID]; ok {
		return at.member.session
	}
	return p.first
}

// holderOf returns the session of a claim that was granted with its Seq, or else nil.
// A new znode always queues behind the older ones, so a claim that has been granted
// keeps its grant for as long as its znode exists.
func (p *pool) holderOf(cl *backend.Claim) *session {
	_, zxid := parseRef(cl)
	p.mu.Lock()
	defer p.mu.Unlock()
	if at := p.byClaim[cl.ID]; at.granted && cl.Seq == zxid {
		return at.member.session
	}
	return nil
}

// renewerOf is holderOf, but also gives the session of a claim that has no Seq yet.
func (p *pool) renewerOf(cl *backend.Claim) *session {
	if cl.Seq == 0 {
		return p.sessionOf(cl)
	}
	return p.holderOf(cl)
}

func (p *pool) size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.members)
}

func (p *pool) closeEmpty(ctx context.Context) time.Duration {
	var empty []*member
	p.mu.Lock()
	p.members = slices.DeleteFunc(p.members, func(m *member) bool {
		unused := m.bytes == 0 && m.session != p.first
		if unused {
			empty = append(empty, m)
		}
		return unused
	})
	p.mu.Unlock()
	closeAll(ctx, empty, (*link).close)
	return 0
}

func (p *pool) close(ctx context.Context, end closeFunc) {
	p.closer.Stop()
	p.mu.Lock()
	p.closed = true
	members := slices.Clone(p.members)
	p.mu.Unlock()
	closeAll(ctx, members, end)
}

func closeAll(ctx context.Context, members []*member, end closeFunc) {
	var closing sync.WaitGroup
	for _, m := range members {
		closing.Go(func() { m.close(ctx, end) })
	}
	closing.Wait()
}
