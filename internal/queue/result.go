package queue

import (
	"bytes"
	"hash/crc32"
	"strings"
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

// Forget removes the result under a claim's name, if the claim has the grant numbered seq.
func (t *Table) Forget(name, id string, seq int64, now time.Time) bool {
	held := t.holder(name, id, seq, now) != nil
	if held {
		delete(t.results, name)
	}
	return held
}

// Recall returns a copy of the result stored under a name, unless it has expired.
func (t *Table) Recall(name string, now time.Time) backend.Recalled {
	return t.ReadResult(name, now).Recalled
}

// ReadResult is Recall with the result's time left.
func (t *Table) ReadResult(name string, now time.Time) backend.Archived {
	if r, ok := t.results[name]; ok && r.Expires.After(now) {
		return backend.Archived{Recalled: backend.Recalled{Result: bytes.Clone(r.Value), Found: true}, Left: r.Expires.Sub(now)}
	}
	return backend.Archived{}
}

// ResultNames lists the names with results that start with prefix and are on a page, from 0. A name's
// page depends on its hash, so no page needs a sort, and all copies of a Table agree.
func (t *Table) ResultNames(prefix string, page, pages int64) (names []string) {
	for name := range t.results {
		if strings.HasPrefix(name, prefix) && int64(crc32.ChecksumIEEE([]byte(name)))%pages == page {
			names = append(names, name)
		}
	}
	return names
}
