package zookeeper

import "github.com/anylock/anylock/backend"

// maxRequestBytes keeps a transaction, and the longer form in which the servers log
// it, under their limit of 1 MiB. A server hangs up on a request that is over it.
const maxRequestBytes = 768 << 10

// inParts splits a batch into parts that each have one session and fit in one request,
// if a claim needs at most claimBytes. It handles the parts at the same time, and
// reports a part's error for each of its claims that has no result.
func inParts[R any](claims []backend.Claim, sessionOf func(*backend.Claim) *session, claimBytes int, report backend.Report[R],
	handle func(*session, []backend.Claim, backend.Report[R]) error,
) error {
	type part struct {
		session   *session
		claims    []backend.Claim
		positions []int
	}
	var parts []*part
	latest := map[*session]*part{}
	for i := range claims {
		s := sessionOf(&claims[i])
		p := latest[s]
		if p == nil || (len(p.claims)+1)*claimBytes > maxRequestBytes {
			p = &part{session: s}
			parts, latest[s] = append(parts, p), p
		}
		p.claims, p.positions = append(p.claims, claims[i]), append(p.positions, i)
	}
	if len(parts) == 1 {
		return handle(parts[0].session, claims, report)
	}
	return each(len(parts), func(n int) error {
		p := parts[n]
		reported := make([]bool, len(p.claims))
		err := handle(p.session, p.claims, func(j int, result R, err error) {
			reported[j] = true
			report(p.positions[j], result, err)
		})
		for j, i := range p.positions {
			if !reported[j] && err != nil {
				var none R
				report(i, none, err)
			}
		}
		return nil
	})
}
