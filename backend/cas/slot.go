package cas

import (
	"cmp"
	"context"
	"time"
)

// patience is how long an edit waits for the round before it, which may hang, unless the store is slow anyway.
const patience = 500 * time.Millisecond

// A slot is what a conn knows of one record. conn.mu guards it.
//
// The edits that arrive during one round go together in the next, so a client does not contend with itself.
type slot struct {
	name, key string

	pending []*edit
	rounds  int           // that are running
	leader  *round        // the one that new edits wait for
	took    time.Duration // by the last request that was answered
	known   *view
	seen    map[string]sighting      // by claim ID
	own     map[string]time.Duration // the TTLs of this conn's claims, by ID
	used    time.Time

	// epoch counts the changes that this conn has learnt of, and wake is closed at the next.
	epoch    int
	wake     chan struct{}
	watch    watch
	courtesy courtesy
}

func newSlot(name, key string) *slot {
	return &slot{name: name, key: key, known: &view{}, own: map[string]time.Duration{}, wake: make(chan struct{})}
}

// slotOf is called under conn.mu. The slot stays for linger at least.
func (c *conn) slotOf(name string) *slot {
	s := c.slots[name]
	if s == nil {
		s = newSlot(name, c.keyOf(name))
		c.slots[name] = s
		c.startJanitor()
	}
	s.used = c.machine.Now()
	return s
}

func (s *slot) advance() {
	close(s.wake)
	s.epoch, s.wake = s.epoch+1, make(chan struct{})
}

// freshness says how well a round knows that its view is the record's present state.
type freshness int

const (
	guessed freshness = iota // from an earlier round
	recent                   // by Peek
	latest                   // by Get, or a write
)

// An edit is one caller's business with a record.
type edit struct {
	ctx  context.Context
	lane lane
	// reads is set if it needs no grant settled, and so must cause no write.
	reads bool
	// apply may be called several times, and the last counts. It returns how fresh the draft must be if
	// nothing is written.
	apply func(*draft) freshness

	taken, done chan struct{}
	outcome     *draft
	err         error
}

// editName applies an edit to a name's record.
func (c *conn) editName(name string, e edit) (*draft, error) {
	c.mu.Lock()
	s := c.slotOf(name)
	c.mu.Unlock()
	return c.edit(s, &e)
}

// edit returns the draft with all the edits of its round, which must not be changed.
func (c *conn) edit(s *slot, e *edit) (*draft, error) {
	e.taken, e.done = make(chan struct{}), make(chan struct{})
	c.mu.Lock()
	s.pending = append(s.pending, e)
	waits, limit := s.leader != nil, max(patience, 3*s.took)
	if !waits {
		c.startRound(s)
	}
	c.mu.Unlock()

	if waits {
		c.machine.Sleep(e.ctx, limit, e.taken)
		c.mu.Lock()
		select {
		case <-e.taken:
		default:
			c.startRound(s) // Overtaking is safe, since every write is conditional.
		}
		c.mu.Unlock()
	}
	select {
	case <-e.done:
		return e.outcome, cmp.Or(e.err, e.ctx.Err()) // The round leaves out an edit whose ctx has ended.
	case <-e.ctx.Done():
		return nil, e.ctx.Err()
	}
}

// startRound is called under conn.mu.
func (c *conn) startRound(s *slot) {
	r := &round{conn: c, slot: s, ctx: s.pending[0].ctx, view: s.known}
	r.lead()
	s.rounds++
	go func() {
		outcome, err := r.run()
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, e := range r.edits {
			e.outcome, e.err = outcome, err
			close(e.done)
		}
		if s.rounds, s.used = s.rounds-1, c.machine.Now(); s.leader == r {
			if s.leader = nil; len(s.pending) > 0 {
				c.startRound(s)
			}
		}
	}()
}

// lead takes the pending edits, and has later ones wait. It is called under conn.mu.
func (r *round) lead() {
	for _, e := range r.slot.pending {
		close(e.taken)
		deadline, _ := e.ctx.Deadline()
		if longest, _ := r.ctx.Deadline(); e.ctx.Err() == nil && (r.ctx.Err() != nil || !deadline.Before(longest)) {
			r.ctx = e.ctx
		}
		r.lane, r.edits = max(r.lane, e.lane), append(r.edits, e)
	}
	r.slot.pending, r.slot.leader = nil, r
}
