package engine

import (
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/queue"
)

// A simStore is the state machine of the memory, file and Raft backends, on the simulator's clock.
type simStore struct {
	*sim
	table  queue.Table
	forced map[string]bool          // by claim ID
	fairAt map[string]time.Duration // when the claim of a Fair call was queued, by its ID
}

func newSimStore(s *sim) *simStore {
	store := &simStore{sim: s, forced: map[string]bool{}, fairAt: map[string]time.Duration{}}
	store.table.Granted = func(id string, seq int64) {
		for _, c := range s.clients {
			c.push(id, seq)
		}
	}
	return store
}

func (s *simStore) standing(cl *claim) backend.Standing {
	return s.table.Check(cl.Name, cl.ID, s.now())
}

// execute carries out a request of c's. sc is set for an Acquire.
func (s *simStore) execute(c *simClient, r *Request, sc *sentClaim) (reply Reply) {
	cl, now := &r.Claim, s.now()
	switch r.Kind {
	case Acquire:
		reply.Standing = s.table.Enqueue(cl.Name, cl.Details, cl.NoWait && s.chance(0.8), now)
		if k := sc.call; k != nil && k.Fair && reply.Standing.State == backend.Waiting {
			s.fairAt[cl.ID] = s.elapsed
		}
		if s.extend {
			reply.Standing.From = r.SentAt()
		}
		if s.ordered && cl.Behind {
			return Reply{Standing: backend.Standing{State: backend.Waiting, Order: s.table.Seq()}}
		}
	case Check:
		reply.Standing = s.table.Check(cl.Name, cl.ID, now)
		if s.extend && s.table.Renew(cl.Name, cl.ID, 0, now) {
			reply.Standing.From = r.SentAt()
		}
	case Renew:
		reply.Renewal.Alive = s.table.Renew(cl.Name, cl.ID, cl.Seq, now)
		for _, other := range c.sent {
			if s.sessions && !other.late { // A session keeps alive even the claims that nobody renews.
				s.table.Renew(other.Name, other.ID, 0, now)
			}
		}
	case Release:
		reply.Found = s.table.Remove(cl.Name, cl.ID, now)
	}
	if !s.ordered {
		reply.Standing.Order = 0
	}
	if reply.Standing.State == backend.Waiting && !s.polling {
		reply.Standing.Wait = waitInStore
	}
	return reply
}

// forceOne removes any claim, as ForceUnlock does.
func (s *simStore) forceOne() {
	name := pick(s.sim, s.names...)
	if entries := s.table.Entries(name, s.now()); len(entries) > 0 {
		id := pick(s.sim, entries...).ID
		s.tally[forcedReleases]++
		s.forced[id] = true
		s.table.Remove(name, id, s.now())
	}
}
