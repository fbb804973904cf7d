package console

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/text"
)

const (
	maxSamples = 300
	// maxLocks bounds the console's memory.
	maxLocks = 1_000_000
)

// findings are never changed, only replaced.
type findings struct {
	rows    []row // oldest first
	samples []sample
	err     error
}

type row struct {
	name, shown string
	search      string // in lower case
	first       anylock.Claim
	holders     int
	waiters     int
}

type sample struct {
	At      int64 `json:"at"` // in Unix ms
	Held    int   `json:"held"`
	Waiting int   `json:"waiting"`
}

// survey lists the locks, and then rests for longer than that took, so that the
// console is a light load even on a store with very many.
func (c *console) survey(last findings) (findings, time.Duration) {
	start := time.Now()
	rows, total, err := c.list()
	if last.err = err; err != nil {
		return last, time.Second
	}
	kept := last.samples[max(len(last.samples)-maxSamples+1, 0):]
	return findings{rows: rows, samples: append(slices.Clip(kept), total)}, max(900*time.Millisecond, 3*time.Since(start))
}

func (c *console) list() (rows []row, total sample, err error) {
	for status, err := range c.client.List(context.Background(), "") {
		if err != nil {
			return nil, total, err
		}
		total.Held, total.Waiting = total.Held+min(len(status.Holders), 1), total.Waiting+len(status.Waiters)
		if len(rows) == maxLocks {
			continue
		}
		r := row{name: status.Name, shown: text.Show(status.Name), holders: len(status.Holders), waiters: len(status.Waiters)}
		r.search = r.shown
		for i, h := range status.Holders {
			if r.search += "\n" + h.Owner; i == 0 {
				r.first, r.first.Value = h, nil
			}
		}
		r.search = strings.ToLower(r.search)
		rows = append(rows, r)
	}
	total.At = time.Now().UnixMilli()
	since := func(r *row) int64 { // another library's holder has no age, and goes last
		if r.first.Since.IsZero() {
			return total.At * 1000
		}
		return r.first.Since.UnixMicro()
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Or(cmp.Compare(since(&a), since(&b)), strings.Compare(a.name, b.name)) })
	return rows, total, nil
}

type health struct {
	Backend   string  `json:"backend"`
	Known     bool    `json:"known"`
	LatencyMS float64 `json:"latencyMs"`
	Error     string  `json:"error,omitempty"`
	CanUnlock bool    `json:"canUnlock"`
}

func (c *console) ping(health) (health, time.Duration) {
	start := time.Now()
	err := c.client.Ping(context.Background())
	h := health{Known: true, LatencyMS: time.Since(start).Seconds() * 1000}
	if err != nil {
		h.Error = err.Error()
	}
	return h, 500 * time.Millisecond
}
