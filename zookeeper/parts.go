package zookeeper

import (
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

// maxRequestBytes keeps a transaction, and the longer form in which the servers log
// it, under their limit of 1 MiB. A server hangs up on a request that is over it.
const maxRequestBytes = 768 << 10

// inParts splits a batch into parts that each have one session and fit in one request,
// if a claim needs at most claimBytes. It handles the parts at the same time, and
// reports a part's error for each of its claims that has no result.
func inParts[T, R any](claims []T, sessionOf func(*T) *session, claimBytes int, report backend.Report[R],
	handle func(*session, []T, backend.Report[R]) error,
) error {
	type key struct {
		session *session
		request int
	}
	perRequest, counts := max(maxRequestBytes/claimBytes, 1), map[*session]int{}
	parts := batch.Split(claims, report, func(cl *T) key {
		s := sessionOf(cl)
		counts[s]++
		return key{s, (counts[s] - 1) / perRequest}
	})
	batch.Run(parts, maxParallel, func(k key, claims []T, report backend.Report[R]) error {
		return handle(k.session, claims, report)
	})
	return nil
}
