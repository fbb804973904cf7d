package console

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lockset"
	"github.com/anylock/anylock/internal/text"
)

const (
	maxSamples = 300
	// maxRows and maxSearched bound the console's memory. Past maxSearched bytes, only names are searched.
	maxRows, maxSearched = 1_000_000, 256 << 20
	// lateness is how much later than planned a survey may start, before the chart shows a gap.
	lateness = 3 * time.Second
)

// findings are never changed, only replaced.
type findings struct {
	rows    []row // oldest first
	samples []sample
	next    time.Time // when the next survey was due
	err     error
}

// A row is a lock, or a key of Once's that is running.
type row struct {
	name             string
	once             bool
	search           string        // in lower case
	oldest           anylock.Claim // of its holders
	holders, waiters int
}

type sample struct {
	At      int64 `json:"at"` // in Unix ms
	Held    int   `json:"held"`
	Waiting int   `json:"waiting"`
	// AfterGap says that nobody was looking, or the store did not answer, since the last.
	AfterGap bool `json:"afterGap,omitempty"`
}

// rest is longer than a listing took, so that the console is a light load even on a store with very many names.
func rest(start time.Time) time.Duration { return max(900*time.Millisecond, 3*time.Since(start)) }

func (c *console) survey(last findings) (findings, time.Duration) {
	start := time.Now()
	rows, total, err := c.list()
	if err != nil {
		last.err = err
		return last, time.Second
	}
	total.AfterGap = last.err != nil || start.Sub(last.next) > lateness
	kept, pause := last.samples[max(len(last.samples)-maxSamples+1, 0):], rest(start)
	return findings{rows: rows, samples: append(slices.Clip(kept), total), next: time.Now().Add(pause)}, pause
}

func (c *console) list() (rows []row, total sample, err error) {
	searched := 0
	for _, once := range []bool{false, true} {
		for status, err := range lockset.Of(c.client, once).List(context.Background(), "") {
			if err != nil {
				return nil, total, err
			}
			total.Held, total.Waiting = total.Held+min(len(status.Holders), 1), total.Waiting+len(status.Waiters)
			if len(rows) < maxRows {
				r := rowOf(status, once, searched < maxSearched)
				rows, searched = append(rows, r), searched+len(r.search)
			}
		}
	}
	total.At = time.Now().UnixMilli()
	slices.SortFunc(rows, func(a, b row) int { return cmp.Or(byAge(a.oldest, b.oldest), strings.Compare(a.name, b.name)) })
	return rows, total, nil
}

// byAge puts another library's holder, which has no age, last.
func byAge(a, b anylock.Claim) int {
	if a.Since.IsZero() || b.Since.IsZero() {
		a, b = b, a
	}
	return a.Since.Compare(b.Since)
}

func rowOf(status anylock.Status, once, searchClaims bool) row {
	r := row{name: status.Name, once: once, holders: len(status.Holders), waiters: len(status.Waiters)}
	if r.holders > 0 {
		r.oldest = slices.MinFunc(status.Holders, byAge)
		r.oldest.Value = nil
	}
	texts := []string{status.Name}
	if searchClaims {
		for _, cl := range slices.Concat(status.Holders, status.Waiters) {
			texts = append(texts, cl.Owner, string(cl.Value))
		}
	}
	r.search = searchable(texts...)
	return r
}

// searchable has each text as it is and as it is shown.
func searchable(texts ...string) string {
	for _, t := range texts {
		if shown := text.Readable(t); shown != t {
			texts = append(texts, shown)
		}
	}
	return strings.ToLower(strings.Join(texts, "\n"))
}

// records are Once's, by key.
type records struct {
	results []anylock.Result
	at      time.Time // zero until they have been read
	err     error
}

func (c *console) surveyRecords(last records) (records, time.Duration) {
	start := time.Now()
	var results []anylock.Result
	for r, err := range c.client.Results(context.Background(), "") {
		if err != nil {
			last.err = err
			return last, rest(start)
		}
		if results = append(results, r); len(results) == maxRows {
			break
		}
	}
	slices.SortFunc(results, func(a, b anylock.Result) int { return strings.Compare(a.Key, b.Key) })
	return records{results: results, at: time.Now()}, rest(start)
}

type health struct {
	Backend   string  `json:"backend"`
	Address   string  `json:"address"`
	Namespace string  `json:"namespace"`
	Known     bool    `json:"known"`
	LatencyMS float64 `json:"latencyMs"`
	Error     string  `json:"error,omitempty"`
	// Refused says that the store has answered, with Error.
	Refused   bool `json:"refused,omitempty"`
	CanUnlock bool `json:"canUnlock"`
}

func (h *health) note(failure error) {
	if failure != nil {
		h.Known, h.Error, h.Refused = true, failure.Error(), !errors.Is(failure, anylock.ErrUnavailable) && !errors.Is(failure, context.DeadlineExceeded)
	}
}

func (c *console) ping(health) (health, time.Duration) {
	start := time.Now()
	err := c.client.Ping(context.Background())
	h := health{Known: true, LatencyMS: time.Since(start).Seconds() * 1000}
	h.note(err)
	return h, 500 * time.Millisecond
}
