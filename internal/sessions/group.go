package sessions

import (
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock/backend"
)

// eachGroup splits a batch by key and handles the parts at the same time. The
// error of a part is reported for each of its items that has no result.
func eachGroup[K comparable, R any](claims []backend.Claim, key func(*backend.Claim) K, report backend.Report[R],
	do func(K, []backend.Claim, backend.Report[R]) error,
) {
	groups := map[K][]int{}
	for i := range claims {
		k := key(&claims[i])
		groups[k] = append(groups[k], i)
	}
	handle := func(k K, positions []int) {
		part, reported := make([]backend.Claim, len(positions)), make([]bool, len(positions))
		for j, i := range positions {
			part[j] = claims[i]
		}
		err := do(k, part, func(j int, result R, err error) {
			reported[j] = true
			report(positions[j], result, err)
		})
		for j, i := range positions {
			if !reported[j] && err != nil {
				var none R
				report(i, none, err)
			}
		}
	}
	var running errgroup.Group
	running.SetLimit(8)
	for k, positions := range groups {
		if len(groups) == 1 {
			handle(k, positions)
			return
		}
		running.Go(func() error {
			handle(k, positions)
			return nil
		})
	}
	_ = running.Wait() // none fails
}
