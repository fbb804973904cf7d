package sessions

import (
	"fmt"
	"hash/maphash"

	"github.com/anylock/anylock/backend"
)

// A slot is the last part of a key's name, which one claim after another uses.
//
// A store remembers each deleted key until it compacts, and walks past them all to read a queue.
// So a client reuses a few names, rather than making one for each claim. The slots belong to the
// pool and not to a session, because an acquire that times out retires its session. If each new
// session brought new names, timeouts would slow reads down, and so cause more timeouts.
type slot struct {
	session *session
	n       int
	hash    uint64
}

// Tagged is a Session whose keys cannot be written again for a while after it ends,
// so that later sessions need other names.
type Tagged interface {
	// Tag is unique to the session, and starts the names of its keys.
	Tag() string
}

// reusedSlots is how many of a client's claims on one name have a slot of their own.
const reusedSlots = 100

// placeLocked puts claims on a session, each in the first slot of its name that is free.
func (p *Pool) placeLocked(s *session, claims []backend.Claim) {
	for i := range claims {
		at := slot{s, 0, maphash.String(p.seed, claims[i].Name)}
		for ; at.n < reusedSlots; at.n, at.hash = at.n+1, at.hash+1 {
			if _, taken := p.taken[at.hash]; !taken {
				p.taken[at.hash] = struct{}{}
				break
			}
		}
		p.byClaim[claims[i].ID] = at
	}
	s.claims += len(claims)
}

// forgetLocked frees a claim's slot.
func (p *Pool) forgetLocked(cl *backend.Claim) {
	if at, ok := p.byClaim[cl.ID]; ok {
		at.session.claims--
		delete(p.byClaim, cl.ID)
		p.vacateLocked(at)
	}
}

// quarantineLocked forgets a claim that may yet appear, and keeps its slot until its session ends.
func (p *Pool) quarantineLocked(cl *backend.Claim) {
	at := p.byClaim[cl.ID]
	if _, lives := p.all[at.session]; lives {
		at.session.claims--
		delete(p.byClaim, cl.ID)
		at.session.quarantinedSlots = append(at.session.quarantinedSlots, at)
	}
}

func (p *Pool) vacateLocked(slots ...slot) {
	for _, at := range slots {
		if at.n < reusedSlots {
			delete(p.taken, at.hash)
		}
	}
}

// KeyOf returns the last part of a claim's key, from when it is given to Enqueue until
// it is released. Another claim may have it next, so a write must check whose it is.
func (p *Pool) KeyOf(cl *backend.Claim) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	at, ok := p.byClaim[cl.ID]
	if !ok || at.n >= reusedSlots {
		return cl.ID
	}
	tag := p.tag
	if s, ok := at.session.Session.(Tagged); ok {
		tag = s.Tag()
	}
	return fmt.Sprintf("%s-%02d", tag, at.n)
}
