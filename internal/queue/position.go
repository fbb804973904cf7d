package queue

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/anylock/anylock/backend"
)

// Index returns the position of a claim in a queue, or -1.
func Index(entries []backend.Entry, id string) int {
	for i := range entries { // slices.IndexFunc would copy each entry
		if entries[i].ID == id {
			return i
		}
	}
	return -1
}

// Standing is the State, Seq, Order and Ahead of the claim at position i, which may be -1, of
// a queue that backend.Grant has been applied to.
func Standing(entries []backend.Entry, i int) backend.Standing {
	switch {
	case i < 0:
		return backend.Standing{}
	case entries[i].Granted:
		return backend.Standing{State: backend.Granted, Seq: entries[i].Seq}
	}
	s := backend.Standing{State: backend.Waiting, Order: entries[i].Seq}
	for j := range i {
		if takesATurn(&entries[j]) {
			s.Ahead++
		}
	}
	return s
}

// Blockers returns the positions that the claim waiting at position i should
// watch: it cannot be granted until one of them leaves. They are as few and as
// near as can be, so that a release does not wake a herd.
func Blockers(entries []backend.Entry, i int) []int {
	if entries[i].Limit == 1 {
		return []int{i - 1}
	}
	strictest := i
	for j := i - 1; j >= 0; j-- {
		if entries[j].Limit < entries[strictest].Limit {
			strictest = j
		}
	}
	limit := entries[strictest].Limit
	var blockers []int
	if strictest < i-limit {
		blockers = append(blockers, strictest)
	}
	if limit == 1 && len(blockers) == 1 {
		return blockers
	}
	// While the strictest stays, the claim needs fewer than limit ahead of it.
	for j := i - limit; j < i; j++ {
		blockers = append(blockers, j)
	}
	return blockers
}

// Order sorts entries by their Seq and then their ID, and applies the grant rule.
func Order(entries []backend.Entry) []backend.Entry {
	slices.SortFunc(entries, func(a, b backend.Entry) int {
		if a.Seq != b.Seq {
			return cmp.Compare(a.Seq, b.Seq)
		}
		return cmp.Compare(a.ID, b.ID)
	})
	backend.Grant(entries)
	return entries
}

// Names returns the name of each claim.
func Names(claims []backend.Claim) []string {
	names := make([]string, len(claims))
	for i := range claims {
		names[i] = claims[i].Name
	}
	return names
}

// Last returns the highest Order among waiting claims whose Ref is that number. It returns the
// highest that there can be if one has no such Ref.
func Last(claims []backend.Claim) (last int64) {
	for i := range claims {
		order, err := strconv.ParseInt(claims[i].Ref, 10, 64)
		if err != nil {
			return math.MaxInt64
		}
		last = max(last, order)
	}
	return last
}

// Ranks returns for each claim how many earlier ones in the batch have its name, and the highest
// of those numbers. A driver that draws one number for a batch adds the ranks to avoid ties.
func Ranks(claims []backend.Claim) (ranks []int, highest int) {
	ranks, counts := make([]int, len(claims)), map[string]int{}
	for i := range claims {
		ranks[i] = counts[claims[i].Name]
		counts[claims[i].Name]++
		highest = max(highest, ranks[i])
	}
	return ranks, highest
}
