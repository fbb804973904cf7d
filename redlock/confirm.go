package redlock

import (
	"context"
	"maps"
	"slices"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/redisq"
)

// confirm says which of some claims that have a majority of votes may hold. It writes each claim's
// Seq back to a majority. The next holder's majority shares a server with that one, and so gives
// a higher number.
//
// For a permit a majority is not enough. Each server votes for up to Limit claims, so with three
// servers and two permits, three claims can have two votes each. A permit therefore also reads the
// holders, after it has its votes. It counts each other claim that would have a majority if all the
// servers that did not answer voted for it, and holds only if there are fewer than Limit.
//
// To see that this is safe, take any claims that hold at the same time, and among them the one
// whose read began last. Each of the others had a majority before its own read, and still has it.
// Any two majorities share a server, so the last read finds each of them. Each of their voters
// either shows its vote or does not answer, so the read counts them all. As the last claim was
// confirmed, the others are fewer than its Limit.
func (c *conn) confirm(ctx context.Context, claims []backend.Claim) ([]bool, error) {
	agreed := c.broadcast(c.guard(c.keys.Renew(claims, true)))
	fits, err := c.countPermits(ctx, claims)
	if err == nil {
		err = agreed.await(ctx, settled(agreed, len(claims), votes))
	}
	if err != nil {
		return nil, err
	}
	confirmed := make([]bool, len(claims))
	for i := range claims {
		confirmed[i] = count(agreed, i).votes >= agreed.majority && fits(&claims[i])
	}
	return confirmed, nil
}

// countPermits reads the holders of the permits' names. fits says whether they leave room for a claim.
func (c *conn) countPermits(ctx context.Context, claims []backend.Claim) (fits func(*backend.Claim) bool, err error) {
	var names []string
	for i := range claims {
		if hasPermits(&claims[i]) && !slices.Contains(names, claims[i].Name) {
			names = append(names, claims[i].Name)
		}
	}
	rivals := make([]map[string]int, len(names)) // the votes of each claim that may have a majority
	fits = func(cl *backend.Claim) bool {
		if !hasPermits(cl) {
			return true
		}
		others := rivals[slices.Index(names, cl.Name)]
		return len(others)-min(others[cl.ID], 1) < cl.Limit
	}
	if len(names) == 0 {
		return fits, nil
	}
	r := c.broadcast(c.guard(c.keys.Voters(names)))
	counted := 0 // answers and failures
	recount := func() (doubtful bool) {
		counted = len(r.answers) + len(r.failures)
		for i := range names {
			rivals[i] = possibleHolders(r, i)
			for _, n := range rivals[i] {
				doubtful = doubtful || r.mayBecomeMajority(n)
			}
		}
		return doubtful
	}
	// More answers can only lower the counts, so they are of use only while a claim does not fit.
	err = r.await(ctx, func() bool {
		return !recount() || !slices.ContainsFunc(claims, func(cl backend.Claim) bool { return !fits(&cl) })
	})
	if err == nil && counted < len(r.answers)+len(r.failures) {
		recount()
	}
	return fits, err
}

func possibleHolders(r *round[redisq.Reply], item int) map[string]int {
	byID := map[string]int{}
	for _, a := range r.answers {
		for _, id := range a.value.IDs(item) {
			byID[id]++
		}
	}
	maps.DeleteFunc(byID, func(_ string, n int) bool { return n+r.unknown() < r.majority })
	return byID
}
