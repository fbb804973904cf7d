package batch

import (
	"cmp"
	"context"

	"github.com/anylock/anylock/backend"
)

// One calls a batch method with one item.
func One[T, R any](ctx context.Context, method func(context.Context, []T, backend.Report[R]) error, item T) (result R, err error) {
	failure := method(ctx, []T{item}, func(_ int, r R, e error) { result, err = r, e })
	return result, cmp.Or(err, failure)
}

// All calls a batch method, and returns all its results or an error.
func All[T, R any](ctx context.Context, method func(context.Context, []T, backend.Report[R]) error, items []T) ([]R, error) {
	results, errs := make([]R, len(items)), make([]error, len(items))
	failure := method(ctx, items, func(i int, r R, err error) { results[i], errs[i] = r, err })
	return results, cmp.Or(failure, cmp.Or(errs...))
}

// A Listing is a driver's Names or ResultNames.
type Listing func(ctx context.Context, prefix, cursor string) (names []string, next string, err error)

// Recall is backend.Conn's, for a driver that has RecallAll.
func Recall(ctx context.Context, r backend.Recorder, name string) (result []byte, found bool, err error) {
	recalled, err := One(ctx, r.RecallAll, name)
	return recalled.Result, recalled.Found, err
}

// Claims returns the claim of each memo.
func Claims(memos []backend.Memo) []backend.Claim {
	claims := make([]backend.Claim, len(memos))
	for i := range memos {
		claims[i] = memos[i].Claim
	}
	return claims
}
