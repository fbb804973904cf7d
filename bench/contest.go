package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// A contest is some ways of doing one job, whose figures are compared.
type contest struct {
	name    string
	entries []entry
}

// An entry is one library, or one variant of the job.
type entry struct {
	name string
	role role
	// round runs once for about the given time.
	round func(ctx context.Context, length time.Duration) (outcome, error)
	// latency is the round trip of its link, if that is slowed down.
	latency time.Duration
	// writes, if it is set, counts the requests of a pair.
	writes func(ctx context.Context, length time.Duration) (float64, error)
}

type role uint8

const (
	subject  role = iota // The contest is about its ratio.
	baseline             // Ratios are to the best of these.
	aside                // It is only shown.
)

// An outcome is that of one round.
type outcome struct {
	pairs                int
	rate                 float64
	median, p99, longest time.Duration // of the waits
	served, goroutines   int           // served are those that had the lock before the end
	bytes                int           // read from the store, if those are what the round measures
}

// figure is what a contest compares.
func (o outcome) figure() float64 { return cmp.Or(float64(o.bytes), o.rate) }

// run interleaves the entries' rounds, so that a change in the machine's speed hits all alike.
func (c contest) run(ctx context.Context, set settings) ([]row, error) {
	entries := slices.DeleteFunc(c.entries, func(e entry) bool { return !chosen(set.contenders, e.name) })
	outcomes := make([][]outcome, len(entries))
	for range set.rounds {
		for i, e := range entries {
			o, err := e.round(ctx, set.length)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", e.name, err)
			}
			outcomes[i] = append(outcomes[i], o)
		}
	}
	rows, best := make([]row, len(entries)), 0.0
	for i, e := range entries {
		rows[i] = row{contest: c.name, entry: e, outcome: typical(outcomes[i])}
		if e.role == baseline {
			best = max(best, rows[i].figure())
		}
		if e.writes != nil {
			var err error
			if rows[i].writesPerPair, err = e.writes(ctx, set.length/4); err != nil {
				return nil, fmt.Errorf("%s: %w", e.name, err)
			}
		}
	}
	for i := range rows {
		if best > 0 {
			rows[i].ratio = rows[i].figure() / best
		}
	}
	return rows, nil
}

// typical is the round with the median figure, with the worst of any round's extremes.
func typical(outcomes []outcome) outcome {
	slices.SortFunc(outcomes, func(a, b outcome) int { return cmp.Compare(a.figure(), b.figure()) })
	median := outcomes[len(outcomes)/2]
	for _, o := range outcomes {
		median.longest, median.served = max(median.longest, o.longest), min(median.served, o.served)
	}
	return median
}
