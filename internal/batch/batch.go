// Package batch lets a driver handle a batch in parts, and report each result at its item's
// position in the whole batch.
package batch

import (
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock/backend"
)

// A Part is some of a batch's items, of type T, whose results have type R.
type Part[T, R any] struct {
	// Items are in the order in which they were added.
	Items []T

	origins []origin // of each item
	report  backend.Report[R]
}

type origin struct {
	position int // in the whole batch
	reported bool
}

// NewPart returns an empty part of the batch that report belongs to.
func NewPart[T, R any](report backend.Report[R]) *Part[T, R] { return &Part[T, R]{report: report} }

// Add appends the item that has the given position in the whole batch.
func (p *Part[T, R]) Add(position int, item T) {
	p.Items, p.origins = append(p.Items, item), append(p.origins, origin{position: position})
}

// Report is a backend.Report for Items. Calls for different items may be concurrent.
func (p *Part[T, R]) Report(i int, result R, err error) {
	p.origins[i].reported = true
	p.report(p.origins[i].position, result, err)
}

// Finish reports err for each item that has no result yet, unless err is nil.
func (p *Part[T, R]) Finish(err error) {
	if err == nil {
		return
	}
	var none R
	for i := range p.origins {
		if !p.origins[i].reported {
			p.Report(i, none, err)
		}
	}
}

// Split puts the items that have the same key in one part. It calls key once for each item, in order.
func Split[K comparable, T, R any](items []T, report backend.Report[R], key func(*T) K) map[K]*Part[T, R] {
	parts := map[K]*Part[T, R]{}
	for i := range items {
		k := key(&items[i])
		if parts[k] == nil {
			parts[k] = NewPart[T](report)
		}
		parts[k].Add(i, items[i])
	}
	return parts
}

// Run handles up to limit parts at a time, and returns when all are done. An error of handle's
// is the result of each item of that part which it did not report.
func Run[K comparable, T, R any](parts map[K]*Part[T, R], limit int, handle func(K, []T, backend.Report[R]) error) {
	if len(parts) == 1 { // This is the usual case, and needs no goroutine.
		for key, p := range parts {
			p.Finish(handle(key, p.Items, p.Report))
		}
		return
	}
	var running errgroup.Group
	running.SetLimit(limit)
	for key, p := range parts {
		running.Go(func() error {
			p.Finish(handle(key, p.Items, p.Report))
			return nil
		})
	}
	_ = running.Wait() // The errors have been reported.
}
