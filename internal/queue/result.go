package queue

import (
	"bytes"
	"time"

	"github.com/anylock/anylock/backend"
)

// A Result is what an idempotent call left for its duplicates.
type Result struct {
	Value   []byte
	Expires time.Time
}

// Remember stores a result under a claim's name, if the claim has the grant
// numbered seq.
func (t *Table) Remember(name, id string, seq int64, r Result, now time.Time) bool {
	if t.holder(name, id, seq, now) == nil {
		return false
	}
	t.setResult(name, r)
	return true
}

// Record is Remember for a memo, and then removes a claim that had its grant.
func (t *Table) Record(m *backend.Memo, now time.Time) backend.Remembered {
	held := t.Remember(m.Name, m.ID, m.Seq, Result{Value: bytes.Clone(m.Result), Expires: now.Add(m.Keep)}, now)
	return backend.Remembered{Held: held, Released: held && t.Remove(m.Name, m.ID, now)}
}

// Acquire is Enqueue for a claim, and answers its SeeksResult.
func (t *Table) Acquire(cl *backend.Claim, now time.Time) backend.Standing {
	s := t.Enqueue(cl.Name, cl.Details, cl.NoWait, now)
	if cl.SeeksResult && s.State == backend.Granted {
		s.NoResult = !t.Recall(cl.Name, now).Found
	}
	return s
}

func (t *Table) setResult(name string, r Result) {
	if t.results == nil {
		t.results = map[string]Result{}
	}
	t.results[name] = r
}

// Recall returns a copy of the result stored under a name, unless it has expired.
func (t *Table) Recall(name string, now time.Time) backend.Recalled {
	if r, ok := t.results[name]; ok && r.Expires.After(now) {
		return backend.Recalled{Result: bytes.Clone(r.Value), Found: true}
	}
	return backend.Recalled{}
}
