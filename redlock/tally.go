package redlock

import (
	"time"

	"github.com/anylock/anylock/internal/redisq"
)

// A tally is what the servers that answered say of one claim.
type tally struct {
	votes, present int
	seq            int64 // the highest
	agree          int   // the votes with that seq
	noResult       int   // the votes that came with that word
	// checkAfter is the time until a holder could expire on one of the servers.
	checkAfter time.Duration
}

func count(r *round[redisq.Reply], item int) tally {
	t := tally{checkAfter: time.Hour}
	for _, a := range r.answers {
		switch p := a.value.Place(item); {
		case p.Seq > 0:
			t.votes++
			t.present++
			if p.NoResult {
				t.noResult++
			}
			if p.Seq > t.seq {
				t.seq, t.agree = p.Seq, 0
			}
			if p.Seq == t.seq {
				t.agree++
			}
		case p.Ticket > 0:
			t.present++
			t.checkAfter = min(t.checkAfter, p.UntilExpiry)
		}
	}
	return t
}

// settled says whether the servers yet to answer cannot change, for any of the
// items, whether a count is a majority.
func settled(r *round[redisq.Reply], items int, counted func(i int, t tally) int) func() bool {
	return func() bool {
		for i := range items {
			if r.mayBecomeMajority(counted(i, count(r, i))) {
				return false
			}
		}
		return true
	}
}

func votes(_ int, t tally) int    { return t.votes }
func presence(_ int, t tally) int { return t.present }

// votesNumbered counts the answers to a renewal that have a claim granted with seq.
func votesNumbered(r *round[redisq.Reply], item int, seq int64) (n int) {
	for _, a := range r.answers {
		if a.value.AllHeld() || a.value.Place(item).Seq == seq {
			n++
		}
	}
	return n
}
