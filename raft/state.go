package raft

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
)

// state is the replicated state machine. Claims' expiries are no part of what is
// replicated: each node has its own, and only the leader's count.
type state struct {
	mu      sync.Mutex
	table   queue.Table
	term    uint64                   // of the last entry
	entries int                      // applied since the last snapshot
	saving  *snapshot                // the one being written, if any
	due     time.Time                // nothing expires before it
	waiters map[string]chan int64    // by claim ID
	markers map[string]chan struct{} // by ID; each is closed when its entry is applied
	broken  error                    // set if an entry could not be read
}

func newState() *state {
	s := &state{waiters: map[string]chan int64{}, markers: map[string]chan struct{}{}}
	s.table = queue.Table{Manual: true, Granted: s.wake}
	return s
}

func (s *state) wake(id string, seq int64) {
	if ch, ok := s.waiters[id]; ok {
		ch <- seq
		delete(s.waiters, id)
	}
}

func (s *state) expireBy(t time.Time) {
	if t.Before(s.due) {
		s.due = t
	}
}

// Apply returns a *reply.
func (s *state) Apply(entry *raft.Log) any {
	cmd, err := decodeCommand(entry.Data)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && s.broken == nil {
		s.broken = fmt.Errorf("log entry %d: %w", entry.Index, err)
	}
	if s.broken != nil {
		return &reply{Err: s.broken.Error()}
	}
	s.entries++
	now, leaderTime := time.Now(), time.UnixMicro(cmd.Time)
	if entry.Term != s.term { // a new leader cannot know when claims were last renewed
		s.term = entry.Term
		s.table.RenewAll(now)
	}
	if cmd.Op == opExpire && cmd.Term != entry.Term {
		return &reply{}
	}
	s.table.Advance(cmd.Time) // so that tokens rise even if every folder is lost
	r := &reply{Answers: make([]answer, len(cmd.Items))}
	for i, it := range cmd.Items {
		s.keepForSnapshot(it.Key)
		switch a := &r.Answers[i]; cmd.Op {
		case opAcquire:
			d := layout.ParseRecord(it.ID, it.Data)
			standing := s.table.Acquire(&backend.Claim{Name: it.Key, Details: d, NoWait: it.NoWait, SeeksResult: true}, now)
			a.State, a.Seq, a.Order, a.NoResult = standing.State, standing.Seq, standing.Order, standing.NoResult
			s.expireBy(now.Add(d.TTL))
		case opRelease, opExpire:
			a.OK = s.table.Remove(it.Key, it.ID, now)
			s.wake(it.ID, 0)
			s.passMarker(it.ID)
		case opSetValue:
			var since time.Time
			if it.Keep > 0 { // The first release neither sends nor reads it.
				since = time.UnixMicro(it.Keep)
			}
			a.OK = s.table.SetValue(it.Key, it.ID, it.Seq, it.Data, since, now)
		case opRemember:
			expires := leaderTime.Add(time.Duration(it.Keep) * time.Microsecond)
			a.OK = s.table.Remember(it.Key, it.ID, it.Seq, queue.Result{Value: it.Data, Expires: expires}, now)
			s.expireBy(expires)
		}
	}
	if cmd.Op == opExpire && len(cmd.Items) == 0 {
		s.table.Expire(leaderTime)
	}
	return r
}

// namesPerPage is large because each page of results costs a pass over all of them.
const namesPerPage = 1 << 15

// read answers a request that does not go through the log, after a tick has.
func (s *state) read(cmd *command) *reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, r := time.Now(), &reply{Answers: make([]answer, len(cmd.Items))}
	for i, it := range cmd.Items {
		switch a := &r.Answers[i]; cmd.Op {
		case opCheck:
			standing := s.table.Check(it.Key, it.ID, now)
			a.State, a.Seq = standing.State, standing.Seq
		case opRenew:
			a.OK = s.table.Renew(it.Key, it.ID, it.Seq, now)
		case opInspect:
			a.Entries = s.table.Entries(it.Key, now)
		case opNames:
			r.Names = s.table.Names(it.Key)
		case opResidue:
			r.Names = slices.DeleteFunc(s.table.All(), func(key string) bool { return !strings.HasPrefix(key, it.Key) })
		case opRecall, opReadResult:
			stored := s.table.ReadResult(it.Key, now)
			a.Result, a.OK, a.Left = stored.Result, stored.Found, stored.Left
		case opResultNames:
			r.Pages = cmp.Or(it.Keep, int64(s.table.Len()/namesPerPage+1))
			r.Names = s.table.ResultNames(it.Key, it.Seq, r.Pages)
		default:
			return &reply{Err: fmt.Sprintf("operation %d is from a later release", cmd.Op)}
		}
	}
	return r
}

// await returns the seq of a claim's grant, or 0 when it is gone or ctx ends.
func (s *state) await(ctx context.Context, it item) int64 {
	granted := make(chan int64, 1)
	s.mu.Lock()
	if standing := s.table.Check(it.Key, it.ID, time.Now()); standing.State != backend.Waiting {
		s.mu.Unlock()
		return standing.Seq
	}
	s.wake(it.ID, 0) // an earlier wait that its client has given up
	s.waiters[it.ID] = granted
	s.mu.Unlock()
	select {
	case seq := <-granted:
		return seq
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiters[it.ID] == granted {
		delete(s.waiters, it.ID)
	}
	return 0
}

// overdue returns the commands that remove what has expired.
func (s *state) overdue() (commands []command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if now.Before(s.due) {
		return nil
	}
	var items []item
	var results bool
	results, s.due = s.table.Overdue(now, now.Add(time.Minute), func(key, id string) { items = append(items, item{Key: key, ID: id}) })
	for items := range slices.Chunk(items, 512) {
		commands = append(commands, command{Op: opExpire, Term: s.term, Items: items})
	}
	if results {
		commands = append(commands, command{Op: opExpire, Term: s.term})
	}
	return commands
}
