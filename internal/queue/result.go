package queue

import "time"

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

func (t *Table) setResult(name string, r Result) {
	if t.results == nil {
		t.results = map[string]Result{}
	}
	t.results[name] = r
}

// Recall returns the result stored under a name, unless it has expired.
func (t *Table) Recall(name string, now time.Time) ([]byte, bool) {
	if r, ok := t.results[name]; ok && r.Expires.After(now) {
		return r.Value, true
	}
	return nil, false
}
