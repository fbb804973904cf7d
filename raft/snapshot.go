package raft

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
)

// snapshotPiece is how many bytes are encoded before entries are let through again.
const snapshotPiece = 32 << 10

// A snapshot is written from the live table while entries go on being applied, since a
// copy of a large one would stop the node for longer than calls may take.
//
// Its format is the version and the last seq, and then for each name: its key, its
// result's expiry in Unix µs or 0, that result, and its claims' number, IDs, seqs and
// records. A name may come twice.
type snapshot struct {
	state  *state
	seq    int64
	before map[string]queue.State // of the names changed since; state.mu guards it
}

func (s *state) Snapshot() (raft.FSMSnapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.broken != nil {
		return nil, s.broken
	}
	// Writing a large state costs more than the log that it saves, unless that is long.
	if names := s.table.Len(); s.entries < names/16 && names > 100_000 {
		return nil, raft.ErrNothingNewToSnapshot
	}
	s.entries, s.saving = 0, &snapshot{state: s, seq: s.table.Seq(), before: map[string]queue.State{}}
	return s.saving, nil
}

// keepForSnapshot saves a name's state for the snapshot that is being written, and must be called
// before the name changes. Dropping an expired result needs no call, since nothing reads one.
func (s *state) keepForSnapshot(key string) {
	if p := s.saving; p != nil {
		if _, kept := p.before[key]; !kept {
			p.before[key] = s.table.Save(key)
		}
	}
}

func (p *snapshot) Persist(sink raft.SnapshotSink) error {
	if err := p.write(sink); err != nil {
		_ = sink.Cancel()
		return err
	}
	return sink.Close()
}

func (p *snapshot) write(w io.Writer) error {
	rest, err := p.writeUnchanged(w, appendNumbers(nil, formatVersion, p.seq))
	if err != nil {
		return err
	}
	for key, saved := range p.before {
		rest = appendState(rest, key, saved)
	}
	_, err = w.Write(rest)
	return err
}

// writeUnchanged adds the live table to b, and returns what it has not yet written.
// Once it succeeds, p.before no longer changes.
func (p *snapshot) writeUnchanged(w io.Writer, b []byte) ([]byte, error) {
	s := p.state
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, live := range s.table.States() {
		if _, changed := p.before[key]; !changed {
			b = appendState(b, key, live)
		}
		if len(b) >= snapshotPiece {
			s.mu.Unlock()
			_, err := w.Write(b)
			s.mu.Lock()
			if b = b[:0]; err != nil {
				return nil, err
			}
		}
	}
	if s.saving != p {
		return nil, errors.New("the leader's snapshot has replaced the state")
	}
	s.saving = nil
	return b, nil
}

func (p *snapshot) Release() {
	p.state.mu.Lock()
	defer p.state.mu.Unlock()
	if p.state.saving == p {
		p.state.saving = nil
	}
}

func appendState(b []byte, key string, saved queue.State) []byte {
	var expires int64
	if !saved.Result.Expires.IsZero() {
		expires = saved.Result.Expires.UnixMicro()
	} else if len(saved.Entries) == 0 {
		return b
	}
	b = appendNumbers(appendText(appendNumbers(appendText(b, key), expires), saved.Result.Value), int64(len(saved.Entries)))
	var room [256]byte
	for _, e := range saved.Entries {
		b = appendText(appendNumbers(appendText(b, e.ID), e.Seq), layout.AppendRecord(room[:0], &e.Details))
	}
	return b
}

func (s *state) Restore(from io.ReadCloser) error {
	data, err := io.ReadAll(from)
	if err != nil {
		return err
	}
	d, table, now := newDecoder(data), queue.Table{Manual: true, Granted: s.wake}, time.Now()
	table.Advance(d.number())
	for len(d.rest) > 0 && d.err == nil {
		var saved queue.State
		key, expires, result := string(d.text()), d.number(), d.text()
		if expires != 0 {
			saved.Result = queue.Result{Value: result, Expires: time.UnixMicro(expires)}
		}
		for n := d.number(); n > 0 && d.err == nil; n-- {
			id, seq := string(d.text()), d.number()
			e := backend.Entry{Details: layout.ParseRecord(id, d.text()), Seq: seq}
			saved.Entries, saved.Expires = append(saved.Entries, e), append(saved.Expires, now.Add(e.TTL))
		}
		table.Load(key, saved)
	}
	if d.err != nil {
		return fmt.Errorf("reading a snapshot: %w", d.err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.table, s.term, s.due, s.saving = table, 0, time.Time{}, nil
	for id := range s.waiters {
		s.wake(id, 0)
	}
	return nil
}
